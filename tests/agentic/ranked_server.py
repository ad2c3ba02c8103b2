"""A stand-in for an engine with DP attention, which says which rank each request was routed to.

Run as `python ranked_server.py PORT RANKS`. It answers what the routers ask of SGLang and of vLLM.
"""

import json
import os
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

served = []


class Handler(BaseHTTPRequestHandler):
    def reply(self, text, kind="application/json"):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(text.encode())

    def is_refused(self):
        """Both engines leave their health and their metrics open."""
        key = os.environ.get("VLLM_API_KEY") or dict(pairwise(sys.argv)).get("--api-key")
        if not key or self.path in ("/health", "/metrics") or self.headers["Authorization"] == f"Bearer {key}":
            return False
        self.send_error(401)
        return True

    def do_GET(self):
        if self.is_refused():
            return
        if self.path == "/metrics":
            self.reply(f"vllm:prefix_cache_queries_total {len(served)}\nvllm:prefix_cache_hits_total 0\n", "text/plain")
        else:
            self.reply(json.dumps({"dp_size": int(sys.argv[2]), "served_model_name": "example/Toy"}))

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.is_refused():
            return
        rank = asked.get("data_parallel_rank", self.headers["X-data-parallel-rank"])
        opening = next(message["content"] for message in asked["messages"] if message["role"] == "user").split()[:8]
        served.append(rank)
        sys.stdout.write(f"\nrouted {json.dumps([' '.join(opening), rank])}\n")
        time.sleep(0.03)
        words = sum(len(message["content"].split()) for message in asked["messages"])
        usage = {
            "prompt_tokens": words,
            "completion_tokens": asked["max_completion_tokens"] if asked["ignore_eos"] else 0,
        }
        event = {"choices": [{"delta": {"content": "so"}, "finish_reason": "length"}], "usage": usage}
        self.reply(f"data: {json.dumps(event)}\n\ndata: [DONE]\n\n", "text/event-stream")


if __name__ == "__main__":
    print(sys.argv, os.environ.get("VLLM_API_KEY"), flush=True)
    ThreadingHTTPServer((dict(pairwise(sys.argv))["--host"], int(sys.argv[1])), Handler).serve_forever()
