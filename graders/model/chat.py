"""What every back end shares: how a question is put, asked again if need be, and remembered."""

import copy
import hashlib
import json
import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self, TypeVar

from pydantic import BaseModel, FiniteFloat, ValidationError

from graders.errors import InputError, ModelError, ModelUnavailableError, Problem
from graders.model.cache import AnswerCache
from graders.model.pictures import Showing
from graders.model.protocol import (
    USUAL_CONTEXT,
    Message,
    Messages,
    UnreadableReplyError,
    Written,
    storable,
)
from graders.model.replies import Reply
from graders.model.server import RejectedError, Server, TimedOutError
from graders.outcomes import Call, Vector

THINKING_TOKENS = 2048
"""What a model that cannot be kept from reasoning may spend on it."""
YES_OR_NO = {
    "type": "object",
    "properties": {"answer": {"type": "string", "enum": ["Yes", "No"]}},
    "required": ["answer"],
    "additionalProperties": False,
}
PROBE = (Message("user", "Is 2 more than 1? Answer Yes or No."),)

_PROBE_TOKENS = 512
_PARSER_VERSION = 1
"""Raise it when the same reply is read as another answer."""
_FORCED_ODDS = 1.0
"""The log-odds of a constrained answer from a model that was about to say something else."""

T = TypeVar("T")


@dataclass(frozen=True)
class Request:
    messages: Messages
    max_tokens: int
    form: Literal["text", "json", "odds", "yes_or_no", "state"] = "text"
    thinking: bool = False

    @property
    def budget(self) -> int:
        return self.max_tokens + (THINKING_TOKENS if self.thinking else 0)

    def key(self, identity: str) -> str:
        """Of its answer in a cache. Users' caches hold these, so they must not change."""
        said = [(each.role, each.content) for each in self.messages]
        numbered = enumerate(self.messages)
        shown = [(at, each.picture.digest) for at, each in numbered if isinstance(each, Showing)]
        return _hash(identity, vars(self) | {"messages": said}, *shown)


@dataclass(frozen=True)
class Served:
    """What a server says of the model just now."""

    digest: str
    version: str
    """The server's own; empty where it does not tell."""
    states: str | None = None
    """The digest of the model that gives hidden states."""


class Answer(BaseModel):
    """What is cached: a reply that has been understood."""

    reply: str = ""
    probabilities: dict[str, float] = {}
    odds: FiniteFloat | None = None
    written: Written | None = None
    state: str | None = None
    cacheable: bool = True
    """False for one that will do now, but is worth asking for again."""


class MalformedReplyError(Exception):
    """A body that is no chat reply."""


@dataclass
class _Traits:
    thinks: bool | None = None
    """Whether the model reasons though it is told not to. None until that is seen."""
    sees: bool | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


class ChatModel(ABC):
    """A `Model` behind a chat API."""

    def __init__(
        self,
        server: Server,
        model: str,
        cache: AnswerCache | None,
        concurrency: int,
        vision: bool | None = None,
        context: int | None = None,
    ) -> None:
        if concurrency < 1:
            server.close()
            raise InputError(Problem(model, "concurrency", f"is {concurrency}", "use 1 or more"))
        self.url, self.model, self.concurrency = server.url, model, concurrency
        self._server, self._cache, self.vision = server, cache, vision
        self._context = context
        self._turns = threading.Semaphore(concurrency)
        self._traits = _Traits()

    @abstractmethod
    def look(self) -> Served:
        """Asks the server afresh. Raises `ModelUnavailableError` where it lacks the model."""

    def recheck(self, since: float = math.inf) -> Served:
        """As `look`, and puts questions to the model where only its answers tell its weights.

        A check that began after `since`, a time of `time.monotonic`, is not repeated.
        """
        return self.look()

    @abstractmethod
    def _options(self) -> object:
        """What is sent with every question, and may change its answer."""

    @abstractmethod
    def _post(self, request: Request) -> str: ...

    @abstractmethod
    def _parse(self, raw: str) -> Reply:
        """Raises `ValueError` for what is no chat reply."""

    @abstractmethod
    def _told_context(self) -> int | None:
        """In tokens, where the server tells it."""

    @abstractmethod
    def _takes_pictures(self) -> bool:
        """Raises where the server cannot tell just now."""

    def _may_think(self) -> bool:
        return True

    @property
    def context(self) -> int:
        """The tokens that a prompt and its answer may take."""
        most = self._context or self._told_context() or USUAL_CONTEXT
        return max(most - THINKING_TOKENS * bool(self._traits.thinks), min(most, USUAL_CONTEXT))

    @property
    def sees(self) -> bool:
        """Whether a message may be a `Showing`. The server is asked once, at the first need."""
        traits = self._traits
        with traits.lock:
            if traits.sees is None:
                traits.sees = self.vision is not False and self._takes_pictures()
        return traits.sees

    @cached_property
    def served(self) -> Served:
        """As it was at the first look."""
        return self.look()

    @property
    def digest(self) -> str:
        return self.served.digest

    @property
    def has_states(self) -> bool:
        return self.served.states is not None

    @cached_property
    def identity(self) -> str:
        told = [each for each in (self.vision, self._context) if each is not None]
        return _hash(vars(self.served), self._options(), THINKING_TOKENS, _PARSER_VERSION, *told)

    def using(self, cache: AnswerCache | None, turns: threading.Semaphore | None = None) -> Self:
        """The same connection with another cache, and with a limit on calls that others share."""
        view = copy.copy(self)
        view._cache, view._turns = cache, turns or self._turns
        return view

    def close(self) -> None:
        self._server.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def probe(self) -> None:
        """Raises `ModelUnavailableError` where even the simplest question fails or hangs."""
        with self._turns:
            self._probe(lambda: self._post(Request(PROBE, 1, "odds")))

    def log_odds(self, purpose: str, messages: Messages) -> tuple[float, Call]:
        """Asks a yes-or-no question, and returns the log-odds of yes."""
        request = _request(messages, 1, "odds")

        def ask() -> Answer:
            reply = self._reply(request, lambda reply: reply.is_yes_or_no)
            likeliest = sorted(reply.first_tokens.items(), key=lambda pair: -pair[1])[:6]
            shown = {token: round(probability, 6) for token, probability in likeliest}
            if reply.odds is not None or (reply.reasoned and not reply.text.strip()):
                return Answer(reply=reply.text, probabilities=shown, odds=reply.odds)
            second = self._reply(replace(request, max_tokens=24, form="yes_or_no"), lambda _: True)
            odds = second.odds_in_field
            if odds is not None and shown:
                return Answer(
                    reply=second.text, odds=math.copysign(_FORCED_ODDS, odds), cacheable=False
                )
            return Answer(reply=second.text, odds=odds)

        return self._answer(purpose, _shown(request), request, ask, lambda answer: answer.odds)

    def write(
        self, purpose: str, messages: Messages, max_tokens: int, *, as_json: bool = False
    ) -> tuple[Written, Call]:
        """Asks for a short text."""
        request = _request(messages, max_tokens, "json" if as_json else "text")

        def ask() -> Answer:
            reply = self._reply(request, lambda reply: not reply.capped)
            text = (as_json and reply.as_json) or reply.text.strip()
            cacheable = not as_json or reply.as_json is not None
            return Answer(
                reply=reply.text, written=Written(text, reply.capped), cacheable=cacheable
            )

        def read(answer: Answer) -> Written | None:
            written = answer.written
            return written if written and any(map(str.isalnum, written.text)) else None

        return self._answer(purpose, _shown(request), request, ask, read)

    def hidden_state(self, purpose: str, text: str) -> tuple[Vector, Call]:
        raise ModelError(f"{self.model} gives no hidden states.")

    def _answer(
        self,
        purpose: str,
        prompt: str,
        request: Request,
        ask: Callable[[], Answer],
        read: Callable[[Answer], T | None],
    ) -> tuple[T, Call]:
        """The cached answer where `read` can use it; else a fresh one, cached if it can."""
        key = request.key(self.identity)
        answer, seconds = self._cached(key), 0.0
        value = read(answer) if answer else None
        cached = value is not None
        if answer is None or not cached:
            with self._turns:
                started = time.perf_counter()
                try:
                    answer = ask()
                except MalformedReplyError as error:
                    answer = Answer(reply=str(error))
                seconds = time.perf_counter() - started
            value = read(answer)
            if self._cache and value is not None and answer.cacheable:
                self._cache.put(key, json.dumps(answer.model_dump(exclude_defaults=True)))
        call = Call(
            purpose, prompt, answer.reply, answer.probabilities, cached, seconds, answer.state
        )
        if value is None:
            raise UnreadableReplyError(call)
        return value, call

    def _cached(self, key: str) -> Answer | None:
        try:
            stored = self._cache.get(key) if self._cache else None
            return Answer.model_validate_json(stored) if stored else None
        except ValidationError:
            return None

    def _reply(self, request: Request, answers: Callable[[Reply], bool]) -> Reply:
        """Asks again with room to reason, where reasoning took the answer's place."""
        traits = self._traits
        if traits.thinks:
            return self._exchange(replace(request, thinking=True))
        reply = self._exchange(request)
        if reply.text.strip() and (not reply.capped or answers(reply)):
            return reply
        if traits.thinks is None and (reply.reasoned or (reply.capped and self._may_think())):
            # Where the template opens the reasoning, only its end tells it from an answer.
            traits.thinks = self._exchange(Request(PROBE, _PROBE_TOKENS)).reasoned
        again = traits.thinks or reply.reasoned
        return self._exchange(replace(request, thinking=True)) if again else reply

    def _exchange(self, request: Request) -> Reply:
        trial = replace(request, messages=PROBE, max_tokens=1)
        raw = self._with_retry(lambda: self._post(request), lambda: self._post(trial))
        try:
            return self._parse(raw)
        except ValueError:
            raise MalformedReplyError(storable(raw)) from None

    def _with_retry(self, send: Callable[[], str], trial: Callable[[], str]) -> str:
        """Servers word their errors in many ways, so a trivial request shows whose fault one is."""
        try:
            return send()
        except RejectedError as error:
            if error.overflow:
                raise
            self._probe(trial)
        try:
            return send()
        except RejectedError:
            self._probe(trial)
            raise

    def _probe(self, trial: Callable[[], str]) -> None:
        try:
            trial()
        except TimedOutError:
            raise ModelUnavailableError(f"{self._server} hangs; restart it.") from None
        except RejectedError as error:
            if not error.overflow:
                raise ModelUnavailableError(
                    f"{self._server} cannot run {self.model} just now "
                    f"({error.status}: {error.cause}); see its log."
                ) from None


def _request(messages: Messages, max_tokens: int, form: Literal["text", "json", "odds"]) -> Request:
    return Request([reworded(each, storable(each.content)) for each in messages], max_tokens, form)


def reworded(message: Message | Showing, text: str) -> Message | Showing:
    if isinstance(message, Showing):
        return Showing(text, message.picture)
    return Message(message.role, text)


def _shown(request: Request) -> str:
    return "\n\n".join(
        f"[{each.role}]\n{each.content}"
        + (f"\n[image: {each.picture.name}]" if isinstance(each, Showing) else "")
        for each in request.messages
    )


def _hash(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
