"""A stand-in for vLLM that publishes its metrics. Half of every prompt is a hit. Its one argument is the port."""

import json
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

hits, started = [], [-1e9]


def page():
    return (
        f'vllm:prefix_cache_queries_total{{engine="0"}} {10**6 + 2 * sum(hits)}\n'
        f'vllm:prefix_cache_hits_total{{engine="0"}} {sum(hits)}\n'
        f'vllm:kv_cache_usage_perc{{engine="0"}} {0.75 if 0 < time.monotonic() - started[-1] < 1.2 else 0.01}\n'
        'vllm:cache_config_info{block_size="128",kv_cache_size_tokens="46592",num_gpu_blocks="364"} 1.0\n'
    )


class Handler(BaseHTTPRequestHandler):
    def reply(self, text):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self):
        self.reply(page() if self.path == "/metrics" else "")

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        assert self.path == "/v1/chat/completions" and asked["ignore_eos"]
        words = sum(len(message["content"].split()) for message in asked["messages"])
        if asked["max_completion_tokens"] > 1 and len(started) == 1:  # the warm-up is over
            started.append(time.monotonic())
        hits.append(words // 2)
        usage = {"prompt_tokens": words, "completion_tokens": asked["max_completion_tokens"]}
        usage["prompt_tokens_details"] = {"cached_tokens": words // 2}
        event = {"choices": [{"delta": {"content": "so"}, "finish_reason": "length"}], "usage": usage}
        self.reply(f"data: {json.dumps(event)}\n\ndata: [DONE]\n\n")


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
