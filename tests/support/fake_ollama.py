"""A scripted stand-in for Ollama's HTTP API."""

import json
import random

from graders.model.names import chat_format
from tests.support.fake_server import FakeServer

_FAULTS = {
    "busy": (503, {"error": "server busy, please try again"}),
    "overflow": (400, {"error": "the input length exceeds the context length"}),
    "crash": (500, {"error": "llama runner process has terminated"}),
    "no_memory": (500, {"error": "memory layout cannot be allocated"}),
}


class FakeOllama(FakeServer):
    """`fault` is None, "hang", "garbage", "error500", "missing_model" or a key of `_FAULTS`."""

    def __init__(self):
        super().__init__()
        self.digest = "5" * 64
        self.version = "0.24.0"
        self.models = {"stand-in:latest"}
        self.pullable = set()
        """Tags that a pull can install."""
        self.done_reason = "stop"
        self.model_info = {"general.architecture": "llama"}
        self.created = []
        self.blobs = {}
        self.embeds = []

    def respond(self, path, headers, raw):
        if path == "/api/tags":
            tags = [] if self.fault == "missing_model" else sorted(self.models)
            return 200, {"models": [{"name": t, "model": t, "digest": self.digest} for t in tags]}
        if path == "/api/version":
            return 200, {"version": self.version}
        if path.startswith("/api/blobs/"):
            self.blobs[path.rpartition("/")[2]] = raw
            return 201, {}
        route = getattr(self, path.replace("/api/", "_"), None)
        return route(json.loads(raw)) if route else (404, "404 page not found")

    def state(self, text):
        """The hidden state of a prompt. It means nothing."""
        chance = random.Random(text)
        return [chance.gauss(0, 0.1) for _ in range(16)]

    def _chat(self, body):
        instead = self._receive(body)
        if self.fault == "missing_model" or body["model"] not in self.models:
            return 404, {"error": f"model '{body['model']}' not found"}
        if instead := instead or _FAULTS.get(self.fault):
            return instead
        budget = body["options"]["num_predict"]
        content, reasoning, tokens, cut = self._generate(body, budget, "format" in body)
        message = {"role": "assistant", "content": content, "thinking": reasoning}
        reply = {"message": message, "done": True}
        reply["done_reason"] = "length" if cut else self.done_reason
        if body.get("logprobs") and self.logprobs:
            reply["logprobs"] = tokens
        return 200, reply

    def _embed(self, body):
        self.embeds.append(body)
        if body["model"] not in self.models:
            return 404, {"error": f"model '{body['model']}' not found"}
        return _FAULTS.get(self.fault) or (200, {"embeddings": [self.state(body["input"])]})

    def _show(self, body):
        if self.fault == "crash":
            return _FAULTS["crash"]
        able = {"thinking": self.thinking, "vision": self.vision}
        return 200, {
            "template": chat_format("<|im_start|>").template,
            "capabilities": ["completion", *(name for name, has in able.items() if has)],
            "model_info": self.model_info,
        }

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
