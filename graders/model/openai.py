"""Any server with OpenAI's chat API: vLLM, llama.cpp, SGLang, LM Studio, or a gateway."""

import hashlib
import json
import math
import threading
import time
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from graders.errors import InputError, ModelNotFoundError, ModelSetupError, Problem
from graders.model.address import openai_address
from graders.model.cache import AnswerCache
from graders.model.chat import ChatModel, Request, Served
from graders.model.dialect import Dialect, negotiate
from graders.model.names import OPENAI_PREFIX
from graders.model.replies import Reply, Token
from graders.model.server import RejectedError, Server

_LOOK_SECONDS = 5.0
"""How long a listing is trusted. A worker looks often, and each look may count against a quota."""
_VERSION_PAGES = {
    "vllm": ("/version", "version"),
    "llamacpp": ("/props", "build_info"),
    "sglang": ("/get_server_info", "version"),
}
"""By a model's `owned_by`, where its server tells its version."""


class _Listed(BaseModel):
    id: str
    aliases: list[str] | None = None
    owned_by: str | None = None
    root: str | None = None
    meta: dict[str, Any] | None = None


class _Listing(BaseModel):
    data: list[_Listed] | None


class _Said(BaseModel):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None


class _Logprobs(BaseModel):
    content: list[Token] | None = None


class _Choice(BaseModel):
    message: _Said
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None


class _Spent(BaseModel):
    reasoning_tokens: int | None = None


class _Usage(BaseModel):
    completion_tokens_details: _Spent | None = None


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage | None = None


@dataclass
class _Known:
    """What has been found out about the server."""

    dialect: Dialect = field(default_factory=Dialect)
    negotiating: threading.Lock = field(default_factory=threading.Lock)
    served: Served | None = None
    looked_at: float = -math.inf


class OpenAICompatible(ChatModel):
    """One model on the server at `url`, which ends in /v1.

    Such a server gives no hash of the weights, so `digest` stands for little more than the name.
    """

    def __init__(
        self,
        url: str,
        model: str,
        api_key: str | None = None,
        *,
        timeout: float = 300.0,
        cache: AnswerCache | None = None,
        concurrency: int = 1,
    ) -> None:
        try:
            url = openai_address(url)
        except ValueError as error:
            raise InputError(Problem("--openai-url", None, *str(error).split("; "))) from None
        key = (api_key or "").strip()
        if not (key.isascii() and key.isprintable()):
            cause = "has a character that no HTTP header can carry"
            raise InputError(Problem("GRADERS_OPENAI_API_KEY", None, cause, "copy the key again"))
        self._name = model.removeprefix(OPENAI_PREFIX)
        self._known = _Known()
        server = Server("The model server", url, "--openai-url", timeout, key)
        super().__init__(server, OPENAI_PREFIX + self._name, cache, concurrency)

    def look(self) -> Served:
        known = self._known
        if known.served is None or time.monotonic() - known.looked_at > _LOOK_SECONDS:
            listed = self._listed()
            # The rest of a listing, such as its date, changes while the weights stay.
            size = [(listed.meta or {}).get(name) for name in ("n_params", "size")]
            digest = hashlib.sha256(json.dumps([self.model, listed.root, size]).encode())
            known.served = Served(digest.hexdigest(), self._version(listed))
            known.looked_at = time.monotonic()
        return known.served

    def names(self) -> list[str]:
        """Every model of the server, as `--model` takes it."""
        return [OPENAI_PREFIX + listed.id for listed in self._listing()]

    def _listing(self) -> list[_Listed]:
        try:
            return _Listing.model_validate(self._server.get(f"{self.url}/models")).data or []
        except ValidationError:
            raise ModelSetupError(
                f"{self.url}/models is no list of models; give --openai-url the root of the "
                "server's API, which ends in /v1."
            ) from None

    def _listed(self) -> _Listed:
        for listed in (models := self._listing()):
            if {self._name, f"{self._name}:latest"} & {listed.id, *(listed.aliases or ())}:
                return listed
        names = ", ".join(OPENAI_PREFIX + listed.id[:200] for listed in models[:10])
        fix = f"give --model one of {names}" if names else "load it there"
        raise ModelNotFoundError(f'{self._server} has no model "{self._name}"; {fix}.')

    def _version(self, listed: _Listed) -> str:
        # Ollama names the tag's namespace as the owner, and is known by the tag's colon.
        ollama = ("/api/version", "version") if ":" in listed.id else None
        if not (where := _VERSION_PAGES.get(listed.owned_by or "", ollama)):
            return ""
        path, key = where
        try:
            page = self._server.get(self.url.removesuffix("/v1") + path)
        except ModelSetupError:
            # A gateway may open nothing but /v1.
            return ""
        return str(page.get(key, "")) if isinstance(page, dict) else ""

    def _options(self) -> object:
        return vars(Dialect())

    def _post(self, request: Request) -> str:
        tried = self._known.dialect
        try:
            return self._send(tried.body(request))
        except RejectedError as error:
            if error.overflow or not _may_be_about_a_field(error):
                raise
            with self._known.negotiating:
                if self._known.dialect == tried and not self._takes(tried.trial(request)):
                    self._known.dialect = negotiate(self._takes) or tried
            if self._known.dialect == tried:
                raise
        return self._send(self._known.dialect.body(request))

    def _takes(self, body: dict[str, Any]) -> bool:
        try:
            self._send(body)
        except RejectedError as error:
            if not _may_be_about_a_field(error):
                raise
            return False
        return True

    def _send(self, body: dict[str, Any]) -> str:
        return self._server.post("/chat/completions", {"model": self._name, **body})

    def _parse(self, raw: str) -> Reply:
        completion = _Completion.model_validate(json.loads(raw))
        choice = completion.choices[0]
        said, spent = (
            choice.message,
            completion.usage and completion.usage.completion_tokens_details,
        )
        reasoned = said.reasoning or said.reasoning_content or (spent and spent.reasoning_tokens)
        return Reply.of(
            said.content or "",
            (choice.logprobs and choice.logprobs.content) or (),
            capped=choice.finish_reason == "length",
            reasoned=bool(reasoned),
        )


def _may_be_about_a_field(error: RejectedError) -> bool:
    # llama.cpp passes a chat template's complaint about a role on as a 500.
    return error.status in (400, 422, 501) or (error.status == 500 and "role" in error.cause)
