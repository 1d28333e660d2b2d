"""A loopback proxy that counts calls and tokens, so that no contender reports on itself.

Every run is at temperature 0, so an answered request is kept on disk and an identical one is
served from there. It is counted again. Runs resume quickly, and two contenders that send the same
request are judged on the same reply.
"""

import hashlib
import json
import threading
import urllib.error
import urllib.request
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_PASSED_ON = ("Content-Type", "Authorization")


class _Relay(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        # Clients differ in what they call the limit, and Ollama reads only the older name.
        if "max_completion_tokens" in body:
            body["max_tokens"] = body.pop("max_completion_tokens")
        status, answer = self._answer(json.dumps(dict(sorted(body.items()))).encode())
        if status == 200:
            self.server.counts.update(calls=1, tokens=self._tokens(answer))
        else:
            self.server.counts.update(rejected=1)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def _tokens(self, answer):
        if self.path != "/api/chat":
            return json.loads(answer)["usage"]["total_tokens"]
        last_chunk = json.loads(answer.splitlines()[-1])  # Ollama's own protocol is a stream of lines.
        return last_chunk["prompt_eval_count"] + last_chunk["eval_count"]

    def _answer(self, body):
        url = self.server.upstream + self.path
        kept = self.server.replies / hashlib.sha256(self.path.encode() + body).hexdigest()
        if not kept.exists():
            headers = {name: self.headers[name] for name in _PASSED_ON if name in self.headers}
            try:
                with urllib.request.urlopen(urllib.request.Request(url, body, headers)) as response:
                    kept.write_bytes(response.read())
            except urllib.error.HTTPError as rejection:
                return rejection.status, rejection.read()
        return 200, kept.read_bytes()

    def log_message(self, *_):
        pass


@contextmanager
def metered(upstream, replies):
    """Yield a URL to call instead of `upstream`, and the Counter of what passes through it."""
    replies.mkdir(parents=True, exist_ok=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), _Relay) as server:
        server.upstream, server.replies, server.counts = upstream.rstrip("/"), replies, Counter()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", server.counts
        finally:
            server.shutdown()
