"""The chat client. It uses httpx, because the `ollama` package cannot forbid truncation."""

import hashlib
import json
import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, Self, TypeVar

import httpx
from pydantic import BaseModel, ValidationError

from graders.errors import ModelError, ModelUnavailableError
from graders.model.cache import AnswerCache
from graders.model.names import ollama_tag, state_tag
from graders.model.protocol import CERTAIN, Message, UnreadableReplyError, Written, storable
from graders.model.provision import installed_digest, unreachable
from graders.model.templates import ChatFormat, chat_format
from graders.outcomes import Call, Vector, decode_state, encode_state

__all__ = ["CERTAIN", "Message", "Ollama", "UnreadableReplyError", "Written", "storable"]

CONTEXT_TOKENS = 4096
OPTIONS = {"temperature": 0, "seed": 0, "num_ctx": CONTEXT_TOKENS, "repeat_penalty": 1.0}

_LEAST_MASS = 0.002
_RELUCTANT = 1.0
"""The log-odds of a constrained answer from a model that was about to say something else."""
_YES_OR_NO = {
    "type": "object",
    "properties": {"answer": {"enum": ["Yes", "No"]}},
    "required": ["answer"],
}
_RUNNER_GONE = ("runner", "unable to load", "failed to load", "system memory", "connection refused")

T = TypeVar("T")


class _Token(BaseModel):
    token: str = ""
    logprob: float
    top_logprobs: list["_Token"] | None = None


class _Content(BaseModel):
    content: str


class _Reply(BaseModel):
    message: _Content
    done: Literal[True]
    done_reason: str | None = None
    logprobs: list[_Token] | None = None

    @property
    def first_tokens(self) -> dict[str, float]:
        if not self.logprobs:
            return {}
        first = self.logprobs[0]
        return {t.token: math.exp(min(t.logprob, 0.0)) for t in first.top_logprobs or ()}


class Ollama:
    """One model on one server."""

    def __init__(
        self,
        url: str,
        model: str,
        *,
        timeout: float = 300.0,
        cache: AnswerCache | None = None,
        concurrency: int = 1,
    ) -> None:
        self.url = url.rstrip("/")
        self.model = model
        self.concurrency = concurrency
        self._turns = threading.Semaphore(concurrency)
        self._cache = cache
        self._timeout = timeout
        self._http = httpx.Client(timeout=httpx.Timeout(timeout, connect=5.0))

    @cached_property
    def digest(self) -> str:
        if digest := installed_digest(self.url, self.model):
            return digest
        raise self._missing()

    @cached_property
    def has_states(self) -> bool:
        tag = state_tag(self.model)
        return bool(tag and installed_digest(self.url, tag))

    @cached_property
    def identity(self) -> str:
        try:
            version = self._http.get(f"{self.url}/api/version").text
        except httpx.HTTPError as error:
            raise unreachable(self.url) from error
        parts = [self.digest, version, OPTIONS, self.has_states and state_tag(self.model)]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    @cached_property
    def _format(self) -> ChatFormat | None:
        return chat_format(json.loads(self._post({}, "show")).get("template", ""))

    def hidden_state(self, purpose: str, messages: Sequence[Message]) -> tuple[Vector, Call]:
        if not (self.has_states and self._format):
            raise ModelError(f"{self.model} gives no hidden states.")
        prompt = storable(self._format.render(messages))
        request = {"model": state_tag(self.model), "input": prompt, "truncate": False}
        started = time.perf_counter()
        state = encode_state(json.loads(self._post(request, "embed"))["embeddings"][0])
        call = Call(purpose, prompt, "", seconds=time.perf_counter() - started, state=state)
        return decode_state(state), call

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def log_odds(self, purpose: str, messages: Sequence[Message]) -> tuple[float, Call]:
        """Asks a yes-or-no question, and returns the log-odds of yes."""
        request = _request(messages, 1) | {"logprobs": True, "top_logprobs": 20}
        odds, call = self._ask(purpose, request, _odds_from_tokens)
        if not math.isnan(odds):
            return odds, call
        constrained = _request(messages, 24) | {"format": _YES_OR_NO}
        odds, second = self._ask(purpose, constrained, _odds_from_field)
        if call.probabilities:
            odds = math.copysign(_RELUCTANT, odds)
        return odds, replace(second, seconds=call.seconds + second.seconds)

    def write(
        self, purpose: str, messages: Sequence[Message], max_tokens: int, *, as_json: bool = False
    ) -> tuple[Written, Call]:
        """Asks for a short text."""
        request = _request(messages, max_tokens) | ({"format": "json"} if as_json else {})
        return self._ask(purpose, request, _written)

    def _ask(
        self, purpose: str, request: dict[str, Any], read: Callable[[_Reply], T | None]
    ) -> tuple[T, Call]:
        key = hashlib.sha256(json.dumps([self.identity, request]).encode()).hexdigest()
        started = time.perf_counter()
        stored = self._cache.get(key) if self._cache else None
        raw = stored or self._post(request)
        call = Call(
            purpose,
            prompt="\n\n".join(f"[{m['role']}]\n{m['content']}" for m in request["messages"]),
            reply=storable(raw),
            cached=stored is not None,
            seconds=0.0 if stored else time.perf_counter() - started,
        )
        try:
            reply = _Reply.model_validate(json.loads(raw))
        except (ValueError, ValidationError) as error:
            raise UnreadableReplyError(call) from error
        likeliest = {storable(t): round(p, 6) for t, p in list(reply.first_tokens.items())[:6]}
        call = replace(call, reply=storable(reply.message.content), probabilities=likeliest)
        answer = read(reply)
        if answer is None:
            raise UnreadableReplyError(call)
        # A reply that needs the constrained fallback is kept too, or a repeat would cost a call.
        if self._cache and stored is None and (reply.first_tokens or reply.message.content):
            self._cache.put(key, json.dumps(reply.model_dump(exclude_none=True)))
        return answer, call

    def _post(self, request: dict[str, Any], route: str = "chat") -> str:
        try:
            with self._turns:
                response = self._http.post(
                    f"{self.url}/api/{route}", json={"model": ollama_tag(self.model), **request}
                )
        except (httpx.ReadTimeout, httpx.WriteTimeout) as error:
            raise ModelError(f"The model timed out after {self._timeout:g} seconds.") from error
        except httpx.HTTPError as error:
            raise unreachable(self.url) from error
        if response.is_success:
            return response.text
        status, cause = response.status_code, storable(" ".join(response.text.split())[:300])
        if status == 404:
            raise self._missing()
        if status == 400 and "context" in cause:
            raise ModelError(f"The prompt overflows the context of {CONTEXT_TOKENS} tokens.")
        if status in (401, 403, 429, 502, 503) or any(sign in cause for sign in _RUNNER_GONE):
            raise ModelUnavailableError(f"Ollama cannot run {self.model} just now: {cause}")
        raise ModelError(f"Ollama answered {status}: {cause}")

    def _missing(self) -> ModelUnavailableError:
        return ModelUnavailableError(
            f"Ollama at {self.url} lacks {self.model}; `graders serve --model` installs it."
        )


def _request(messages: Sequence[Message], max_tokens: int) -> dict[str, Any]:
    return {
        "messages": [{"role": role, "content": storable(text)} for role, text in messages],
        "options": OPTIONS | {"num_predict": max_tokens},
        "stream": False,
        "think": False,
        # Ollama cuts a long prompt silently unless told not to.
        "truncate": False,
        "shift": False,
    }


def _odds_from_tokens(reply: _Reply) -> float:
    """NaN where the probabilities are absent, or the model meant to say something else."""
    mass = {"yes": 0.0, "no": 0.0}
    for token, probability in reply.first_tokens.items():
        if (word := token.strip(" \n*\"'").lower()) in mass:
            mass[word] += probability
    if sum(mass.values()) < _LEAST_MASS:
        return math.nan
    # A word outside the list is at most as likely as the last one in it.
    floor = max(min(min(reply.first_tokens.values()), 1e-3), 1e-12)
    odds = math.log(max(mass["yes"], floor) / max(mass["no"], floor))
    return max(-CERTAIN, min(CERTAIN, odds))


def _odds_from_field(reply: _Reply) -> float | None:
    try:
        return {"Yes": CERTAIN, "No": -CERTAIN}[json.loads(reply.message.content)["answer"]]
    except (ValueError, LookupError, TypeError):
        return None


def _written(reply: _Reply) -> Written | None:
    text = storable(reply.message.content).strip()
    if not any(character.isalnum() for character in text) or text.startswith("<think>"):
        return None
    return Written(text, capped=reply.done_reason == "length")
