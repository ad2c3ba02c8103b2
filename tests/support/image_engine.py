"""A stand-in diffusion engine of known speed: a server with OpenAI's route, or with --output_directory xDiT's command.

It makes one request's images at a time, in --step-ms for each step of each image. Its pictures follow from the seed.
"""

import argparse
import base64
import json
import random
import struct
import threading
import time
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FAULTS = ("few", "size", "garbage", "cut", "url", "error", "hang", "black")


def parser():
    flags = argparse.ArgumentParser(allow_abbrev=False)
    flags.add_argument("--port", type=int)
    flags.add_argument("--step-ms", type=float, default=10)
    flags.add_argument("--fault", choices=FAULTS)
    flags.add_argument("--every", type=int, default=1, help="One request in so many has the fault.")
    flags.add_argument("--log", help="Gets each request, with when it came and when it was answered.")
    flags.add_argument("--use_torch_compile", action="store_true", help="A third less time, and other rounding.")
    flags.add_argument(
        "--use_vae_channels_last_format", action="store_true", help="Half the time, and a wrong picture."
    )
    flags.add_argument("--output_directory", type=Path)
    flags.add_argument("--prompt", nargs="*")
    for name in ("width", "height", "seed", "num_inference_steps", "num_iterations"):
        flags.add_argument(f"--{name}", type=int)
    return flags


def png(width, height, pixels):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    rows = b"".join(b"\0" + pixels[row * 3 * width : (row + 1) * 3 * width] for row in range(height))
    head = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + head + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def pictures(args, fault, width, height, count, seed):
    width, count = width // (2 if fault == "size" else 1), count - (fault == "few")
    for number in range(count):
        pixels = random.Random(f"{seed}/{number}/{args.use_vae_channels_last_format}").randbytes(3 * width * height)
        image = png(width, height, bytes(level ^ 3 for level in pixels) if args.use_torch_compile else pixels)
        if fault == "black":
            image = png(width, height, bytes(len(pixels)))
        yield {"garbage": b"no image", "cut": image[: len(image) // 2]}.get(fault, image)


def seconds(args, steps, count):
    faster = (1.5 if args.use_torch_compile else 1) * (2 if args.use_vae_channels_last_format else 1)
    return steps * count * args.step_ms / 1000 / faster


def run_like_xdit(args):
    call_s = seconds(args, args.num_inference_steps, len(args.prompt))
    time.sleep(call_s * (args.num_iterations + 1))
    for number, image in enumerate(pictures(args, args.fault, args.width, args.height, len(args.prompt), args.seed)):
        (args.output_directory / f"toy_{number}.png").write_bytes(image)
    (args.output_directory / "timings.json").write_text(json.dumps([call_s] * (args.num_iterations - 1)))


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self):
        self.reply(200, {"data": [{"id": "example/Toy"}]})

    def do_POST(self):
        came, server, args = time.time(), self.server, self.server.args
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.requests += 1
            fault = None if server.requests % args.every else args.fault
            due = server.free_at = max(came, server.free_at) + seconds(args, body["num_inference_steps"], body["n"])
        images = pictures(args, fault, *map(int, body["size"].split("x")), body["n"], body["seed"])
        data = [{"url" if fault == "url" else "b64_json": base64.b64encode(each).decode()} for each in images]
        time.sleep(3600 if fault == "hang" else max(0, due - time.time()))
        if args.log:
            with server.lock, Path(args.log).open("a") as log:
                print(json.dumps({**body, "path": self.path, "came": came, "answered": time.time()}), file=log)
        error = {"error": "CUDA out of memory", "tenant": self.headers["X-Tenant"]}
        self.reply(*((500, error) if fault == "error" else (200, {"data": data})))


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, args):
        super().__init__(("127.0.0.1", args.port or 0), Handler)
        self.args, self.lock, self.requests, self.free_at = args, threading.Lock(), 0, 0
        self.url = f"http://127.0.0.1:{self.server_port}"


if __name__ == "__main__":
    given = parser().parse_known_args()[0]
    run_like_xdit(given) if given.output_directory else Server(given).serve_forever()
