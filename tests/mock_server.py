"""An endpoint on loopback that does what a test tells it to, for injecting faults."""

import json
import math
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def completion(content, finish="stop", **message):
    choice = {"message": {"role": "assistant", "content": content, **message}}
    return {"choices": [choice | {"finish_reason": finish}]}


class Handler(BaseHTTPRequestHandler):
    # A connection stays open, since a lineup takes many requests.
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append({"path": self.path, "headers": self.headers, "body": body})
        if self.path == "/v1/chat/completions":
            found = self.server.reply(body["messages"][-1]["content"], body)
        else:
            found = self.server.routes.get(self.path, lambda body: (404, {}, {}))(body)
        found = completion(found) if isinstance(found, str) else found
        status, value, headers = found if isinstance(found, tuple) else (200, found, {})
        data = value if isinstance(value, bytes) else json.dumps(value).encode()
        with suppress(OSError):
            self.send_response(status)
            for name, text in {"Content-Length": len(data), **headers}.items():
                self.send_header(name, str(text))
            self.close_connection = "Content-Length" in headers
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass


@contextmanager
def serving(reply, routes=None):
    """`reply(prompt, body)` gives text, a JSON value, or (status, value, headers)."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.reply, server.routes, server.seen = reply, routes or {}, []
    server.url = f"http://127.0.0.1:{server.server_port}/v1"
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


def like_vllm(probability):
    """Routes that score as vLLM's do. A token is a character; `probability` is asked for each."""

    def tokenize(body):
        text = body["prompt"] if "prompt" in body else body["messages"][-1]["content"] + "\n"
        return {"tokens": list(map(ord, text))}

    def complete(body):
        question, _, reply = "".join(map(chr, body["prompt"])).partition("\n")
        value = math.log(probability(body["model"], question, reply))
        found = [{str(token): {"logprob": value}} for token in body["prompt"][1:]]
        return {"choices": [{"text": "", "prompt_logprobs": [None, *found]}]}

    return {"/tokenize": tokenize, "/v1/completions": complete}
