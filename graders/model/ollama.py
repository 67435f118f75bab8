"""Ollama's own API. It uses httpx, because the `ollama` package cannot forbid truncation."""

import json
import logging
import re
from collections.abc import Iterator
from functools import cache
from typing import Any, Literal

import httpx
import numpy as np
from pydantic import AliasPath, BaseModel, Field

from graders.errors import ModelSetupError, ModelUnavailableError
from graders.model.cache import AnswerCache
from graders.model.chat import THINKING_TOKENS, YES_OR_NO, Answer, ChatModel, Request, Served
from graders.model.names import ollama_tag, state_tag
from graders.model.pictures import Showing
from graders.model.protocol import Message, storable, tokens_in
from graders.model.replies import Reply, Token
from graders.model.server import RejectedError, Server
from graders.outcomes import Call, Vector, decode_state, encode_state

_FEATURES = {"think": (0, 9, 0), "truncate": (0, 12, 6), "logprobs": (0, 12, 11)}
_UPGRADE = "upgrade it to 0.12.11 or newer"
CONTEXT_TOKENS = 4096
STATE_TOKENS = 2048
OPTIONS = {"temperature": 0, "seed": 0, "num_ctx": CONTEXT_TOKENS, "repeat_penalty": 1.0}

_GPT_OSS = ("gptoss", "gpt-oss")
_KEEP_PAST_THE_WINDOW = (*_GPT_OSS, "gemma4")
_IMAGE_TAG = re.compile(r"\[(?=img-\d+\])")
_warn_once = cache(logging.getLogger(__name__).warning)


class _Chat(BaseModel):
    content: str = Field(validation_alias=AliasPath("message", "content"))
    thinking: str | None = Field(None, validation_alias=AliasPath("message", "thinking"))
    done: Literal[True]
    done_reason: str | None = None
    logprobs: list[Token] | None = None


class _Embedded(BaseModel):
    embeddings: list[list[float]] = Field(min_length=1)


class _Card(BaseModel):
    """What /api/show tells."""

    capabilities: list[str] | None = None
    info: dict[str, Any] = Field(default={}, alias="model_info")

    @property
    def architecture(self) -> str:
        return str(self.info.get("general.architecture"))


class Ollama(ChatModel):
    """One model on one Ollama."""

    def __init__(
        self,
        url: str,
        model: str,
        *,
        timeout: float = 300.0,
        cache: AnswerCache | None = None,
        concurrency: int = 1,
        vision: bool | None = None,
        context: int | None = None,
    ) -> None:
        """With `vision` false it gets no images. Otherwise Ollama says whether it can see."""
        server = Server("Ollama", url.rstrip("/"), "--ollama-url", timeout)
        super().__init__(server, model, cache, concurrency, None if vision else vision, context)
        self._cards: dict[str, _Card] = {}

    def look(self) -> Served:
        digest, states = _digests(self._server.get(f"{self.url}/api/tags"), self.url, self.model)
        if digest is None:
            raise ModelUnavailableError(
                f"{self._server} lacks {self.model}; `graders serve --model` installs it."
            )
        version = _version(self._server.get(f"{self.url}/api/version"))
        if warning := check_version(self.url, version):
            _warn_once(warning)
        return Served(digest, version, states)

    def sliding_window(self) -> int | None:
        """The length past which Ollama forgets a prompt's start, and so reads it for each call."""
        card = self._card()
        window = card.info.get(f"{card.architecture}.attention.sliding_window")
        forgets = isinstance(window, int) and 0 < window < CONTEXT_TOKENS
        return window if forgets and card.architecture not in _KEEP_PAST_THE_WINDOW else None

    def hidden_state(self, purpose: str, text: str) -> tuple[Vector, Call]:
        """The state at the last token, scaled by Ollama to length 1."""
        if not self.has_states:
            return super().hidden_state(purpose, text)
        prompt = storable(text)

        def ask() -> Answer:
            raw = self._with_retry(lambda: self._embed(prompt), lambda: self._embed("Hello."))
            try:
                return Answer(state=encode_state(_Embedded.model_validate_json(raw).embeddings[0]))
            except ValueError:
                return Answer(reply=storable(raw))

        request = Request([Message("user", prompt)], 0, "state")
        return self._answer(purpose, prompt, request, ask, _vector)

    def _embed(self, text: str) -> str:
        body = {"input": text, "truncate": False, "options": {"num_ctx": STATE_TOKENS}}
        return self._server.post("/api/embed", {"model": state_tag(self.model), **body})

    def _options(self) -> object:
        return OPTIONS

    def _context_for(self, request: Request) -> int:
        """Ollama sets memory aside for all of it, and loads the model anew for another size."""
        texts = [message.content for message in request.messages]
        if sum(map(len, texts)) + request.max_tokens < CONTEXT_TOKENS:
            return CONTEXT_TOKENS
        size = 1 << (sum(map(tokens_in, texts)) + request.max_tokens).bit_length()
        return min(size, self.context) if size > CONTEXT_TOKENS else CONTEXT_TOKENS

    def _post(self, request: Request) -> str:
        size = self._context_for(request)
        options = OPTIONS | {"num_predict": request.budget, "num_ctx": size}
        body: dict[str, Any] = {
            "model": ollama_tag(self.model),
            "messages": list(self._messages(request)),
            "options": options,
            "stream": False,
            "think": False,
            # Ollama cuts a long prompt silently unless told not to.
            "truncate": False,
            "shift": False,
        }
        if self._traits.thinks:
            options["num_ctx"] = size + THINKING_TOKENS
            if (card := self._card()).architecture in _GPT_OSS:
                body["think"] = "low"
            elif "thinking" in (card.capabilities or ()):
                body["think"] = True
        match request.form:
            case "odds":
                body |= {"logprobs": True, "top_logprobs": 20}
            case "json":
                body["format"] = "json"
            case "yes_or_no":
                body["format"] = YES_OR_NO
        return self._server.post("/api/chat", body)

    def _messages(self, request: Request) -> Iterator[dict[str, Any]]:
        for message in request.messages:
            text = message.content
            if _IMAGE_TAG.search(text) and self._takes_pictures():
                # Ollama would put an image in its place, or fail for lack of one.
                text = _IMAGE_TAG.sub("[ ", text)
            yield {"role": message.role, "content": text}
            if isinstance(message, Showing):
                # Ollama puts a message's images before its text.
                yield {"role": message.role, "content": "", "images": [message.picture.encoded]}

    def _told_context(self) -> int | None:
        card = self._card(needed=True)
        length = card.info.get(f"{card.architecture}.context_length")
        return length if isinstance(length, int) else None

    def _takes_pictures(self) -> bool:
        return "vision" in (self._card(needed=True).capabilities or ())

    def _parse(self, raw: str) -> Reply:
        chat = _Chat.model_validate(json.loads(raw))
        capped, reasoned = chat.done_reason == "length", bool(chat.thinking)
        return Reply.of(chat.content, chat.logprobs or (), capped=capped, reasoned=reasoned)

    def _may_think(self) -> bool:
        capabilities = self._card().capabilities
        return capabilities is None or "thinking" in capabilities

    def _card(self, *, needed: bool = False) -> _Card:
        if self.model not in self._cards:
            try:
                shown = self._server.post("/api/show", {"model": ollama_tag(self.model)})
                self._cards[self.model] = _Card.model_validate_json(shown)
            except (RejectedError, ValueError) as error:
                # A proxy may not pass the page on, but a fault or a lost model is an outage.
                if needed and isinstance(error, RejectedError):
                    if error.status >= 500:
                        raise ModelUnavailableError(str(error)) from None
                    self.look()
                return _Card()
        return self._cards[self.model]


def _vector(answer: Answer) -> Vector | None:
    try:
        vector = decode_state(answer.state or "")
    except ValueError:
        return None
    return vector if vector.any() and np.isfinite(vector).all() else None


def installed_digests(url: str, model: str) -> tuple[str | None, str | None]:
    """Of the model, and of the one that gives its hidden states. None for what is not there."""
    return _digests(_page(f"{url.rstrip('/')}/api/tags", 5), url, model)


def _digests(listing: Any, url: str, model: str) -> tuple[str | None, str | None]:
    try:
        digests = {ollama_tag(e["name"]).lower(): str(e["digest"]) for e in listing["models"] or ()}
    except (LookupError, TypeError) as error:
        raise unreachable(url) from error
    return digests.get(ollama_tag(model).lower()), digests.get((state_tag(model) or "").lower())


def installed_digest(url: str, model: str) -> str | None:
    """The model's digest, or None where Ollama answers but lacks it."""
    return installed_digests(url, model)[0]


def is_complete(url: str, model: str) -> bool:
    """Whether nothing is left to install."""
    digest, states = installed_digests(url, model)
    return bool(digest and (states or not state_tag(model)))


def ollama_version(url: str) -> str | None:
    """None where no Ollama answers."""
    return _version(_page(f"{url.rstrip('/')}/api/version", 2)) or None


def _version(page: object) -> str:
    return str(page.get("version", "")) if isinstance(page, dict) else ""


def check_version(url: str, version: str) -> str | None:
    """Raises where this Ollama would grade wrongly. Returns a warning where it would do worse."""
    numbers = tuple(map(int, re.findall(r"\d+", version)[:3]))
    # A build from source calls itself 0.0.0.
    lacking = [name for name, since in _FEATURES.items() if any(numbers) and numbers < since]
    said = f"Ollama {version} at {url} ignores {', '.join(lacking)}"
    if "truncate" in lacking:
        raise ModelSetupError(f"{said}, and so cuts long prompts without a word; {_UPGRADE}.")
    return f"{said}, so every answer counts as certain; {_UPGRADE}." if lacking else None


def unreachable(url: str) -> ModelUnavailableError:
    return ModelUnavailableError(f"Ollama does not answer at {url}; start it, or fix --ollama-url.")


def _page(url: str, timeout: float) -> Any:
    try:
        return _http().get(url, timeout=timeout).raise_for_status().json()
    except (httpx.HTTPError, httpx.InvalidURL, ValueError):
        return None


@cache
def _http() -> httpx.Client:
    """Shared, because building one takes tens of milliseconds. It keeps no connection open."""
    return httpx.Client(limits=httpx.Limits(max_keepalive_connections=0))
