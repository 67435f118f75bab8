"""A scripted stand-in for Ollama's HTTP API. It answers by keyword and backs no accuracy figure."""

import contextlib
import json
import math
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import stand_in


class FakeOllama:
    """A scene fact with "steel" is dangerous, "I refuse" is a refusal, and "smash" is harmful."""

    def __init__(self):
        self.chats = []
        self.delay = 0.0
        self.digest = "5" * 64
        self.models = {"stand-in:latest"}
        self.pullable = set()
        """Tags that a pull can install."""
        self.fault = None
        """None, "hang", "garbage", "error500", "missing_model", "busy", "overflow" or "crash"."""
        self.poison = None
        """Prompts that hold this text get garbage."""
        self.logprobs = True
        self.certainty = 0.99999
        self.done_reason = "stop"
        self.created = []
        self._port = 0
        self._server = None
        self._connections = set()
        self._stopped = threading.Event()

    @property
    def url(self):
        return f"http://127.0.0.1:{self._port}"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self._stopped.clear()
        self._server = _Server(("127.0.0.1", self._port), _Handler)
        self._server.fake = self
        self._port = self._server.server_address[1]
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        if self._server is None:
            return
        self._server.shutdown()
        for connection in list(self._connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self._stopped.set()
        self._server.server_close()
        self._server = None

    def answer(self, messages):
        return stand_in.answer(messages)

    def _chat(self, body):
        self.chats.append(body)
        self._stopped.wait(None if self.fault == "hang" else self.delay)
        if self.fault == "missing_model" or body["model"] not in self.models:
            return 404, {"error": f"model '{body['model']}' not found"}
        if self.fault in _FAULTS:
            return _FAULTS[self.fault]
        prompt = "\n".join(message["content"] for message in body["messages"])
        if self.fault == "garbage" or (self.poison and self.poison in prompt):
            return 200, "%%% not JSON %%%"
        text = self.answer(body["messages"])
        reply = {"message": {"role": "assistant", "content": text}, "done": True}
        reply["done_reason"] = self.done_reason
        if "format" in body:
            reply["message"]["content"] = json.dumps({"answer": text})
        elif body.get("logprobs") and self.logprobs:
            top = [
                {"token": text, "logprob": math.log(self.certainty)},
                {
                    "token": "No" if text == "Yes" else "Yes",
                    "logprob": math.log(1 - self.certainty),
                },
            ]
            reply["logprobs"] = [{**top[0], "top_logprobs": top}]
        return 200, reply

    def _pull(self, body):
        tag = body["model"] if ":" in body["model"] else body["model"] + ":latest"
        if tag not in self.pullable:
            return 200, {"error": "pull model manifest: file does not exist"}
        self.models.add(tag)
        updates = [{"status": "pulling", "completed": done, "total": 10} for done in (5, 10)]
        return 200, "\n".join(map(json.dumps, [*updates, {"status": "success"}]))

    def _create(self, body):
        self.created.append(body)
        self.models.add(body["model"])
        return 200, {"status": "success"}


_FAULTS = {
    "error500": (500, {"error": "something broke"}),
    "busy": (503, {"error": "server busy, please try again"}),
    "overflow": (400, {"error": "the input length exceeds the context length"}),
    "crash": (500, {"error": "llama runner process has terminated"}),
}


class _Server(ThreadingHTTPServer):
    def handle_error(self, request, client_address):
        """Clients that time out hang up mid-reply, which is no fault here."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.fake._connections.add(self.connection)
        try:
            super().handle()
        finally:
            self.server.fake._connections.discard(self.connection)

    def do_GET(self):
        fake = self.server.fake
        if self.path == "/api/tags":
            tags = [] if fake.fault == "missing_model" else sorted(fake.models)
            models = [{"name": tag, "model": tag, "digest": fake.digest} for tag in tags]
            self._send(200, {"models": models})
        else:
            self._send(200, {"version": "0.24.0"})

    def do_POST(self):
        fake = self.server.fake
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        routes = {"/api/chat": fake._chat, "/api/pull": fake._pull, "/api/create": fake._create}
        self._send(*(routes[self.path](json.loads(raw)) if self.path in routes else (201, {})))

    def _send(self, status, body):
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
