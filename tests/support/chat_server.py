"""A stand-in engine whose answers are scripted by the question, for what no real model does on demand.

Run as `python chat_server.py PORT`. A question holds "<how> <number>", such as "thinks 7".
"""

import json
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REPLIES = {
    "right": lambda n: ({"content": f"So.\n#### {n}"}, "stop"),
    "wrong": lambda n: ({"content": f"#### {n + 1}"}, "stop"),
    "thinks": lambda n: ({"content": None, "reasoning_content": f"#### {n}"}, "stop"),
    "ponders": lambda n: ({"content": f"<think>#### {n + 1}</think>It is {n}.\n#### {n}", "reasoning": "no"}, "stop"),
    "rambles": lambda n: ({"content": None, "reasoning": "Let me see"}, "length"),
    "patches": lambda n: ({"content": f"Here:\n```diff\n+fix {n}\n```\n"}, "stop"),
    "chooses": None,
    "fails": None,
    "crowds": lambda n: ({"content": f"#### {n}"}, "stop"),
    "guards": lambda n: ({"content": f"#### {n}"}, "stop"),
    "stumbles": lambda n: ({"content": f"#### {n}"}, "stop"),
}
stumbled = set()


class Handler(BaseHTTPRequestHandler):
    def reply(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self):
        self.reply(200, {})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        messages = body["messages"]
        question = messages[-1]["content"]
        how, number = re.search(rf"({'|'.join(REPLIES)}) (\d+)", question).groups()
        if how == "fails" or any(set(message) != {"role", "content"} for message in messages):
            return self.reply(400, {"error": "the prompt is too long"})
        if how == "guards" and "Authorization" in self.headers:
            return self.reply(401, {"error": "this engine takes no key"})
        if how == "crowds" and "max_tokens" in body:
            return self.reply(400, {"error": {"message": "This model's maximum context length is 2304 tokens."}})
        if how == "stumbles" and number not in stumbled:
            stumbled.add(number)
            return self.reply(503, {"error": "busy"})
        if how == "chooses":
            letter = re.search(r"\(([A-D])\) yes", question)[1]
            message, ending = {"content": f"Not A, I think. It is ({letter.lower()})."}, "stop"
        else:
            message, ending = REPLIES[how](int(number))
        return self.reply(200, {"choices": [{"index": 0, "message": message, "finish_reason": ending}]})


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
