"""Any server with OpenAI's chat API: vLLM, llama.cpp, SGLang, LM Studio, or a gateway."""

import json
import logging
import math
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache as once
from io import BytesIO
from itertools import cycle, groupby, islice
from typing import Any

from PIL import Image
from pydantic import AliasPath, BaseModel, Field, ValidationError

from graders.errors import (
    InputError,
    ModelError,
    ModelNotFoundError,
    ModelSetupError,
    ModelUnavailableError,
    Problem,
)
from graders.model import fingerprint
from graders.model.cache import AnswerCache, MemoryCache
from graders.model.chat import (
    PROBE,
    YES_OR_NO,
    ChatModel,
    MalformedReplyError,
    Request,
    Served,
    reworded,
)
from graders.model.fingerprint import PROBES, ROUNDS, Fingerprint, Listed, Reading
from graders.model.names import OPENAI_PREFIX
from graders.model.pictures import Picture, Showing
from graders.model.protocol import Message, Messages
from graders.model.replies import Reply, Token
from graders.model.server import RejectedError, Server, TimedOutError, openai_address

_SPELL_IT_OUT = 'Reply with only {"answer": "Yes"} or {"answer": "No"}.'
_LEAST_COMPLETION = 16
"""Some servers refuse a smaller max_completion_tokens."""
_TRIAL = Request(PROBE, 1)
_LOOK_SECONDS = 5.0
"""How long a listing is trusted. A worker looks often, and each look may count against a quota."""
_SPOT_CHECK = 2
"""The probes of a recheck, taken in turn. Only where one has moved are the others asked."""
_VERSION_PAGES = {
    "vllm": ("version", ["/version"]),
    "llamacpp": ("build_info", ["/props"]),
    "sglang": ("version", ["/server_info", "/get_server_info"]),
}
"""By a model's `owned_by`, the key and the pages that tell its server's version, newest first."""
_NO_IMAGES = re.compile(
    r"(image|vision|multi.?modal).{0,60}(not |un)support|(not |n't |un)support.{0,60}"
    r"(image|vision|multi.?modal)|not a multi.?modal|required for image input",
    re.IGNORECASE,
)
"""llama.cpp and Ollama refuse images with a 500, which only its words tell from a fault."""
_LEAST_IMAGE_TOKENS = 16
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dialect:
    """By default, all that is of use."""

    length_field: str = "max_tokens"
    system_role: bool = True
    temperature: bool = True
    seed: bool = True
    template_options: bool = True
    reasoning_effort: bool = True
    top_logprobs: int = 20
    json_object: bool = True
    json_schema: bool = True

    def body(self, request: Request) -> dict[str, Any]:
        body: dict[str, Any] = {
            "messages": self._messages(request),
            self.length_field: request.budget,
        }
        if self.temperature:
            body["temperature"] = 0
        if self.seed:
            body["seed"] = 0
        if self.template_options:
            body["chat_template_kwargs"] = {"enable_thinking": False}
        if self.reasoning_effort and request.thinking:
            body["reasoning_effort"] = "low"
        if self.top_logprobs and request.form == "odds":
            body |= {"logprobs": True, "top_logprobs": self.top_logprobs}
        if self.json_object and request.form == "json":
            body["response_format"] = {"type": "json_object"}
        if self.json_schema and request.form == "yes_or_no":
            schema = {"name": "answer", "strict": True, "schema": YES_OR_NO}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        return body

    def trial(self, request: Request) -> dict[str, Any]:
        """A body with the request's fields, and with a text and a length that cost nothing."""
        # OpenAI takes a JSON format only where the prompt names JSON.
        messages = (Message("system", "Be brief, also in JSON."), *PROBE)
        length = 1 if self.length_field == "max_tokens" else _LEAST_COMPLETION
        return self.body(replace(request, messages=messages)) | {self.length_field: length}

    def _messages(self, request: Request) -> list[dict[str, Any]]:
        messages = list(request.messages)
        if request.form == "yes_or_no":
            # A server may ignore the schema, or refuse it.
            messages[-1] = reworded(messages[-1], f"{messages[-1].content}\n{_SPELL_IT_OUT}")
        if not self.system_role:
            messages = [Message("user", m.content) if m.role == "system" else m for m in messages]
        elif not any(isinstance(message, Showing) for message in messages):
            return [{"role": each.role, "content": each.content} for each in messages]
        # Many chat templates refuse two turns of the user's in a row.
        runs = groupby(messages, lambda message: message.role)
        return [{"role": role, "content": _content(list(run))} for role, run in runs]


def _content(messages: Messages) -> str | list[dict[str, Any]]:
    if not any(isinstance(message, Showing) for message in messages):
        return "\n\n".join(message.content for message in messages)
    parts: list[dict[str, Any]] = []
    for message in messages:
        if message.content:
            parts.append({"type": "text", "text": "\n" * bool(parts) + message.content})
        if isinstance(message, Showing):
            url = f"data:{message.picture.media_type};base64,{message.picture.encoded}"
            parts.append({"type": "image_url", "image_url": {"url": url}})
    return parts


def negotiate(takes: Callable[[dict[str, Any]], bool]) -> Dialect | None:
    """Adds each part in turn to the barest request. None where not even that is taken."""
    off: dict[str, Any] = dict.fromkeys(vars(Dialect()), False)
    names = ("max_tokens", "max_completion_tokens")
    bare = (replace(Dialect(**off), length_field=name) for name in names)
    found = next((each for each in bare if takes(each.trial(_TRIAL))), None)
    for part, value, request in _parts():
        if found and not getattr(found, part):
            richer = replace(found, **{part: value})
            found = richer if takes(richer.trial(request)) else found
    return found


def _parts() -> Iterator[tuple[str, Any, Request]]:
    for part in ("system_role", "temperature", "seed", "template_options"):
        yield part, True, _TRIAL
    yield "reasoning_effort", True, replace(_TRIAL, thinking=True)
    for count in (20, 10, 5, 2, 1):
        yield "top_logprobs", count, replace(_TRIAL, form="odds")
    yield "json_object", True, replace(_TRIAL, form="json")
    yield "json_schema", True, replace(_TRIAL, form="yes_or_no")


class _Listed(BaseModel):
    id: str
    aliases: list[str] | None = None
    owned_by: str | None = None
    root: str | None = None
    meta: dict[str, Any] | None = None
    max_model_len: Any = None
    context_length: Any = None

    @property
    def weights(self) -> Listed:
        """The rest of a listing, such as its date, changes while the weights stay."""
        count, size = ((self.meta or {}).get(name) for name in ("n_params", "size"))
        return self.root, str(count) if count else None, str(size) if size else None

    @property
    def context(self) -> int | None:
        """As vLLM and SGLang, a gateway, or llama.cpp list it."""
        told = self.max_model_len, self.context_length, (self.meta or {}).get("n_ctx")
        return next((each for each in told if type(each) is int and each > 0), None)


class _Listing(BaseModel):
    data: list[_Listed] | None


class _Said(BaseModel):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None


def _at(key: str, *path: str | int) -> Any:
    return Field(None, validation_alias=AliasPath(key, *path))


class _Completion(BaseModel):
    message: _Said = Field(validation_alias=AliasPath("choices", 0, "message"))
    finish_reason: str | None = _at("choices", 0, "finish_reason")
    tokens: list[Token] | None = _at("choices", 0, "logprobs", "content")
    prompt_tokens: int | None = _at("usage", "prompt_tokens")
    reasoning_tokens: int | None = _at("usage", "completion_tokens_details", "reasoning_tokens")


@dataclass
class _Known:
    """What has been found out about the server."""

    dialect: Dialect = field(default_factory=Dialect)
    negotiating: threading.Lock = field(default_factory=threading.Lock)
    fingerprints: AnswerCache | None = None
    looking: threading.Lock = field(default_factory=threading.Lock)
    listed: Listed = (None, None, None)
    version: str = ""
    context: int | None = None
    weights: Fingerprint | None = None
    next_probes: Iterator[str] = field(default_factory=lambda: cycle(PROBES))
    listed_at: float = -math.inf
    checked_at: float = -math.inf


class OpenAICompatible(ChatModel):
    """One model on the server at `url`, which ends in /v1.

    Such a server gives no hash of the weights, so `digest` is that of their fingerprint.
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
        vision: bool | None = None,
        context: int | None = None,
        fingerprints: AnswerCache | None = None,
    ) -> None:
        """`vision` says whether the model can see. By default a test image finds that out.

        `fingerprints` remembers weights. By default the cache does, or else this process.
        """
        try:
            url = openai_address(url)
        except ValueError as error:
            raise InputError(Problem("--openai-url", None, *str(error).split("; "))) from None
        key = (api_key or "").strip()
        if not (key.isascii() and key.isprintable()):
            cause = "has a character that no HTTP header can carry"
            raise InputError(Problem("GRADERS_OPENAI_API_KEY", None, cause, "copy the key again"))
        self._name = model.removeprefix(OPENAI_PREFIX)
        self._known = _Known(fingerprints=fingerprints)
        server = Server("The model server", url, "--openai-url", timeout, key)
        super().__init__(server, OPENAI_PREFIX + self._name, cache, concurrency, vision, context)

    def look(self) -> Served:
        # Probes would cost money while nothing is graded, and keep a router's model loaded.
        return self.recheck(-math.inf)

    def recheck(self, since: float = math.inf) -> Served:
        known = self._known
        with known.looking:
            if (now := time.monotonic()) - known.listed_at > _LOOK_SECONDS:
                listed = self._listed()
                known.listed, known.version = listed.weights, self._version(listed)
                known.context, known.listed_at = listed.context or known.context, now
            if not (weights := known.weights) or not weights.fits(known.listed):
                weights, known.checked_at = self._recognised(), now
            elif known.checked_at < since:
                if weights.moved(self._asked([*islice(known.next_probes, _SPOT_CHECK)], {})):
                    weights = self._recognised()
                known.checked_at = now
            known.weights = weights
            return Served(weights.digest(self.model), known.version)

    def probe(self) -> None:
        self._listed()
        # Some servers list their models to anyone, and check the key only here.
        super().probe()

    def _recognised(self) -> Fingerprint:
        """Asks every probe, and again while the answers are not those of the likeliest weights."""
        known, readings = self._known, dict[str, list[Reading]]()
        memory = known.fingerprints = (
            known.fingerprints or self._cache or _in_this_process(self.url)
        )
        likeliest = known.weights or fingerprint.remembered(memory, self.model, 0)
        for _ in range(ROUNDS):
            found = self._asked(PROBES, readings)
            # After the probes, since llama.cpp's router lists a size only for a loaded model.
            known.listed = found.listed = self._listed().weights
            if likeliest and likeliest.matches(found):
                return likeliest
        return fingerprint.recognise(memory, self.model, found)

    def _asked(self, probes: Sequence[str], readings: dict[str, list[Reading]]) -> Fingerprint:
        """Adds a reading of each probe. A stray failure is passed over."""
        failures = []
        for probe in probes:
            request = Request([Message("user", probe)], 4, "odds")
            try:
                with self._turns:
                    # Not by `_reply`, which asks in another way once it has seen the model think.
                    if not (reply := self._exchange(request)).text.strip():
                        reply = self._exchange(replace(request, thinking=True))
                readings.setdefault(probe, []).append(fingerprint.reading_of(reply))
            except (MalformedReplyError, RejectedError, TimedOutError) as error:
                failures.append(str(error)[:300])
                if 2 * len(failures) > len(probes) or isinstance(error, TimedOutError):
                    raise ModelUnavailableError(
                        f"{self._server} gives no usable answer to the simple questions that tell "
                        f"{self.model}'s weights ({failures[0]}); see its log."
                    ) from None
        return Fingerprint(readings=readings)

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
        ollama = ("version", ["/api/version"] if ":" in listed.id else [])
        key, paths = _VERSION_PAGES.get(listed.owned_by or "", ollama)
        for path in paths:
            # A gateway may open nothing but /v1.
            with suppress(ModelSetupError):
                page = self._server.get(self.url.removesuffix("/v1") + path)
                if isinstance(page, dict) and key in page:
                    return str(page[key])
        return ""

    def _told_context(self) -> int | None:
        return self._known.context if self.served else None

    def _options(self) -> object:
        return vars(Dialect())

    def _takes_pictures(self) -> bool:
        if self.vision:
            return True
        Image.new("RGB", (224, 224), "grey").save(file := BytesIO(), "PNG")
        shown = Request([Showing(PROBE[0].content, Picture.of(file.getvalue()))], 1)
        with self._turns:
            try:
                # It counts as refused only if that happens twice, while plain text gets through.
                taken = self._with_retry(lambda: self._post(shown), lambda: self._post(_TRIAL))
            except RejectedError as error:
                refused = error.status < 500 or error.status == 501
                if refused or _NO_IMAGES.search(error.cause):
                    return False
                raise ModelError(
                    f"{self._server} fails on a test image ({error.status}: {error.cause}); "
                    f"see its log, or set GRADERS_VISION=off if {self.model} reads only text."
                ) from None
            with_it, without = _prompt_tokens(taken), _prompt_tokens(self._post(_TRIAL))
        if not (with_it and without) or with_it - without >= _LEAST_IMAGE_TOKENS:
            return True
        # A known server has dropped the image. A gateway may only have counted the text.
        if not self.served.version:
            fix = f"If {self.model} reads only text, set GRADERS_VISION=off."
            _log.warning("%s takes images, but counts no tokens for them. %s", self._server, fix)
        return not self.served.version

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
        said, capped = completion.message, completion.finish_reason == "length"
        thought = bool(said.reasoning or said.reasoning_content or completion.reasoning_tokens)
        tokens = completion.tokens or ()
        return Reply.of(said.content or "", tokens, capped=capped, reasoned=thought)


@once
def _in_this_process(url: str) -> AnswerCache:
    return MemoryCache()


def _prompt_tokens(raw: str) -> int | None:
    try:
        return _Completion.model_validate_json(raw).prompt_tokens
    except ValidationError:
        return None


def _may_be_about_a_field(error: RejectedError) -> bool:
    # llama.cpp passes a chat template's complaint about a role on as a 500.
    return error.status in (400, 422, 501) or (error.status == 500 and "role" in error.cause)
