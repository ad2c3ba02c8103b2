"""A stand-in engine with flags that help, do nothing, crash, hang, run out of memory or give wrong answers."""

import argparse
import json
import os
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

parser = argparse.ArgumentParser(formatter_class=argparse.ArgumentDefaultsHelpFormatter)
parser.add_argument("--model")
parser.add_argument("--port", type=int)
parser.add_argument("--tp", type=int, default=1)
parser.add_argument("--turbo", action="store_true", help="Much faster.")
parser.add_argument("--graphs", choices=["none", "full", "broken"], default="none", help="Faster, or a crash.")
parser.add_argument("--huge-batch", action="store_true", help="The fastest, with a late first token.")
parser.add_argument("--fast-math", action="store_true", help="Faster still, and wrong.")
parser.add_argument("--kv-dtype", choices=["f16", "f8", "f2"], default="f16", help="Faster; f2 is wrong.")
parser.add_argument("--pool", type=float, default=0.5, help="Out of memory from 0.9.")
parser.add_argument("--deadlock", action="store_true", help="Never becomes ready.")
parser.add_argument("--trace-dir", help="Where POST /stop_profile writes.")
parser.add_argument("--say", help="A line for the log.")
parser.add_argument("--log-level", help="Of no bearing on speed.")
parser.add_argument("--old-graphs", action="store_true", help="Deprecated. Has no effect.")
parser.add_argument("--drafts", type=int, default=0, help="Faster, by the depth of speculation.")
parser.add_argument("--accept", help="A forced acceptance length, which spoils the answers.")
parser.add_argument("--max-num-seqs", help="Faster than the default, at which requests wait.")
parser.add_argument("--slots", type=int, help="Requests beyond these wait, and /metrics does not say so.")
flags = parser.parse_args()

if boots := os.environ.get("BOOTS_FILE"):
    with Path(boots).open("a") as file:
        print(json.dumps({"pid": os.getpid(), "argv": sys.argv[1:], "switch": os.environ.get("TOY_SWITCH")}), file=file)
if speeds := os.environ.get("TPOT_MS_BY_BOOT"):
    os.environ["TPOT_MS"] = speeds.split()[len(Path(boots).read_text().splitlines()) - 1]
print(flags.say or "starting", flush=True)
if flags.graphs == "broken" or os.environ.get("ENGINE_IS_BROKEN"):
    sys.exit(f"RuntimeError: graph capture failed{os.environ.get('ENGINE_IS_BROKEN', '')}")
if flags.pool >= 0.9:
    sys.exit("torch.OutOfMemoryError: CUDA out of memory")
if flags.deadlock:
    time.sleep(600)

# A patch replaces the kernel with a file that holds its slowdown and the word that it computes.
kernel = Path(path).read_text().split() if (path := os.environ.get("TOY_KERNEL")) else ["1", "sun"]
has_tiles = False
for name in os.environ.get("TOY_MOE_CONFIGS", "").split():
    if has_tiles := (path := Path(os.environ.get("TOY_MOE_DIR", "/shipped"), name)).exists():
        print(f"Using configuration from {path} for MoE layer.", flush=True)
    else:
        print(f"Using default MoE config. Config file not found at {path}", flush=True)
SLOTS = threading.Semaphore(flags.slots or 10**6)

helps = [
    has_tiles,
    bool(flags.max_num_seqs),
    os.environ.get("TOY_SWITCH") == "1",
    min(flags.drafts, 2),
    flags.turbo,
    flags.graphs == "full",
    flags.huge_batch,
    flags.fast_math,
    flags.kv_dtype != "f16",
]
TPOT_S = float(os.environ.get("TPOT_MS", 0)) / 1000 / 2 ** sum(helps) * float(kernel[0])
TTFT_S = 1.6 * flags.huge_batch
is_wrong = (
    flags.fast_math or flags.kv_dtype == "f2" or flags.accept or (flags.drafts and "DRAFTS_ARE_WRONG" in os.environ)
)
WORD = " moon" if is_wrong else f" {kernel[1]}"
KERNELS = [("ampere_gemm", 0, 900), ("flash_fwd_kernel", 900, 2), ("ncclDevKernel_AllReduce", 2000, 98)]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, text=""):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self):
        self.reply("" if flags.slots else 'toy_waiting{rank="0"} 3\n')

    def do_POST(self):
        if self.path == "/stop_profile":
            events = [{"cat": "kernel", "name": name, "ts": ts, "dur": dur, "pid": 0} for name, ts, dur in KERNELS]
            Path(flags.trace_dir, "rank0.pt.trace.json").write_text(json.dumps({"traceEvents": events}))
        if self.path.endswith("_profile"):
            return self.reply()
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if os.environ.get("REQUESTS_FAIL"):
            return self.send_error(500)
        tokens, measured = request["max_tokens"], isinstance(request["prompt"], list)
        usage = {"prompt_tokens": len(request["prompt"]), "completion_tokens": tokens}
        self.reply()
        time.sleep(TTFT_S * measured)
        self.event({"choices": [{"text": WORD}]})
        with SLOTS:
            time.sleep(TPOT_S * tokens * measured)
        self.event({"choices": [{"text": WORD * (tokens - 1), "finish_reason": "length"}], "usage": usage})
        return self.wfile.write(b"data: [DONE]\n\n")

    def event(self, data):
        self.wfile.write(f"data: {json.dumps(data)}\n\n".encode())


ThreadingHTTPServer.request_queue_size = 256
ThreadingHTTPServer(("127.0.0.1", flags.port), Handler).serve_forever()
