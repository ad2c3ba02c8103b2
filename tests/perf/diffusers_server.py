"""A real Stable Diffusion pipeline behind OpenAI's route, with small random weights so that it needs no download.

It runs under a Python that has torch, diffusers, transformers and Pillow.
"""

import argparse
import base64
import io
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

flags = argparse.ArgumentParser()
flags.add_argument("--port", type=int)
flags.add_argument("--log", type=Path, help="Gets the times at which each request came and was answered.")
flags.add_argument("--attention", choices=["sliced", "sdpa"], default="sliced", help="How attention is computed.")
flags.add_argument("--channels-last", action="store_true", help="The memory format of convolutions.")
flags.add_argument("--skip-steps", action="store_true", help="Denoise in one step, which makes another picture.")
args = flags.parse_args()


def pipeline():
    from diffusers import AutoencoderKL, DDIMScheduler, StableDiffusionPipeline, UNet2DConditionModel

    torch.manual_seed(0)
    sizes = {"block_out_channels": (32, 64), "layers_per_block": 1}
    unet = UNet2DConditionModel(
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        cross_attention_dim=32,
        sample_size=64,
        **sizes,
    )
    blocks = {"down_block_types": ("DownEncoderBlock2D",) * 2, "up_block_types": ("UpDecoderBlock2D",) * 2}
    scheduler = DDIMScheduler(steps_offset=1, clip_sample=False)
    made = StableDiffusionPipeline(
        AutoencoderKL(**blocks, **sizes), None, None, unet, scheduler, None, None, None, False
    )
    made.set_progress_bar_config(disable=True)
    if args.attention == "sliced":
        made.enable_attention_slicing(1)
    if args.channels_last:
        made.unet.to(memory_format=torch.channels_last)
    return made


def images(body):
    """Random embeddings stand for the prompt, which random weights could not read anyway."""
    generator, (width, height) = torch.Generator().manual_seed(body["seed"]), map(int, body["size"].split("x"))
    wanted, unwanted = torch.randn(2, body["n"], 77, 32, generator=generator)
    steps = 1 if args.skip_steps else body["num_inference_steps"]
    prompts = {"prompt_embeds": wanted, "negative_prompt_embeds": unwanted}
    for image in pipe(**prompts, width=width, height=height, num_inference_steps=steps, generator=generator).images:
        image.save(file := io.BytesIO(), "PNG")
        yield {"b64_json": base64.b64encode(file.getvalue()).decode()}


class Handler(BaseHTTPRequestHandler):
    def reply(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self):
        self.reply({})

    def do_POST(self):
        came, body = time.time(), json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with busy:
            data = list(images(body))
            if args.log:
                with args.log.open("a") as log:
                    print(came, time.time(), file=log)
        self.reply({"data": data})


import torch  # noqa: E402 (--help needs none of it)

torch.set_num_threads(1)
pipe, busy = pipeline(), threading.Lock()
ThreadingHTTPServer(("127.0.0.1", args.port), Handler).serve_forever()
