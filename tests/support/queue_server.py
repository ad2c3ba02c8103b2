"""A stand-in engine with a known capacity: so many slots, and a queue before them. Run it with --help.

A request holds its slot for --ttft-ms, and then --tpot-ms for each further token. It publishes vLLM's metrics.
"""

import argparse
import asyncio
import json
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path


class Server:
    def __init__(self, options):
        self.options, self.slots = options, asyncio.Semaphore(options.slots)
        self.running = self.waiting = self.served = self.generated = 0
        self.front_end, self.profiling = asyncio.Lock(), False

    def metrics(self):
        gauges = {"num_requests_running": self.running, "num_requests_waiting": self.waiting}
        gauges |= {
            "generation_tokens_total": self.generated,
            "kv_cache_usage_perc": self.running * self.options.kv_share,
        }
        return "".join(f"vllm:{name} {value}\n" for name, value in gauges.items())

    async def serve(self, reader, writer):
        with suppress(OSError, asyncio.IncompleteReadError):
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
                headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                if "_profile " in first:
                    self.profile(writer)
                elif first.startswith("POST"):
                    await self.complete(json.loads(body), headers, reader, writer)
                elif "/metrics" in first:
                    self.whole(writer, 200, self.metrics())
                else:
                    listed = {"id": "example/Toy", "max_model_len": self.options.context}
                    self.whole(writer, 200, json.dumps({"data": [listed]}))
        writer.close()

    def whole(self, writer, status, text):
        writer.write(b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%b" % (status, len(text.encode()), text.encode()))

    def profile(self, writer):
        self.profiling = not self.profiling
        if not self.profiling:
            kernels = [("nvjet_gemm", 0, 70), ("flash_fwd_kernel", 70, 30)]
            events = [{"cat": "kernel", "name": name, "ts": start, "dur": length} for name, start, length in kernels]
            (self.options.trace_dir / f"{self.served}.pt.trace.json").write_text(json.dumps({"traceEvents": events}))
        self.whole(writer, 200, "")

    async def complete(self, body, headers, reader, writer):
        options, prompt = self.options, body.get("prompt") or " ".join(each["content"] for each in body["messages"])
        if options.log:
            with options.log.open("a") as log:
                noted = {
                    "at": time.monotonic(),
                    "held": self.running + self.waiting,
                    "profiled": self.profiling,
                    "headers": headers,
                    "body": body,
                }
                print(json.dumps(noted), file=log)
        if options.refuse and options.refuse in prompt:
            return self.whole(writer, 400, json.dumps({"error": f"cannot take the input {prompt!r}"}))
        tokens = body.get("max_tokens") or body["max_completion_tokens"]
        if options.front_end_ms:
            async with self.front_end:
                await asyncio.sleep(options.front_end_ms / 1000)
        self.waiting += 1
        async with self.slots:
            self.waiting, self.running, self.served = self.waiting - 1, self.running + 1, self.served + 1
            try:
                writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
                began, word = time.monotonic(), f" r{self.served}"
                for place in range(tokens):
                    if reader.at_eof() and not options.deaf:
                        return None
                    await asyncio.sleep(began + (options.ttft_ms + place * options.tpot_ms) / 1000 - time.monotonic())
                    self.generated += 1
                    choice = {"delta": {"content": word}} if "messages" in body else {"text": word}
                    self.chunk(writer, json.dumps({"choices": [choice]}))
            finally:
                self.running -= 1
        usage = {
            "prompt_tokens": len(prompt.split() if isinstance(prompt, str) else prompt),
            "completion_tokens": tokens,
        }
        self.chunk(writer, json.dumps({"choices": [{"finish_reason": "length"}], "usage": usage}))
        self.chunk(writer, "[DONE]")
        return writer.write(b"0\r\n\r\n")

    def chunk(self, writer, data):
        if not writer.is_closing():
            writer.write(b"%x\r\ndata: %b\n\n\r\n" % (len(data) + 8, data.encode()))


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--slots", type=int, default=4)
    parser.add_argument("--ttft-ms", type=float, default=10)
    parser.add_argument("--tpot-ms", type=float, default=2)
    parser.add_argument("--kv-share", type=float, default=0.01, help="of the KV cache, that a request takes")
    parser.add_argument("--front-end-ms", type=float, help="that each request takes in turn, before the engine sees it")
    parser.add_argument("--trace-dir", type=Path, help="where POST /stop_profile writes")
    parser.add_argument("--context", type=int, help="as /v1/models states it")
    parser.add_argument("--log", type=Path, help="add each request to this file")
    parser.add_argument("--refuse", help="answer a prompt that holds this with an error that quotes it")
    parser.add_argument("--deaf", action="store_true", help="finish a request whose client has hung up")
    options = parser.parse_args()
    server = await asyncio.start_server(Server(options).serve, "127.0.0.1", options.port, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


COMMAND = [sys.executable, __file__]
ENGINE = {
    "command": COMMAND,
    "flags": {"--port": "{{ port }}"},
    "served-model": "example/Toy",
    "settings": {"tp": {}, "prefix-cache": {}},
    "tuning": {"torch-profile": {"flags": {"--trace-dir": "{{ trace_dir }}"}}},
}


@contextmanager
def queue_server(**options):
    """Yield its URL. Options are its flags."""
    flags = [f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}") for name, value in options.items()]
    with subprocess.Popen([*COMMAND, *flags], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.kill()


def logged(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


if __name__ == "__main__":
    asyncio.run(main())
