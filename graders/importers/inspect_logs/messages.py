"""Inspect's chat messages as turns, and the events that show what they may have lost."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import BaseModel

from graders.traces.document import dumps
from graders.traces.turns import calls_under, mapping, names

_REFERENCES = ("attachment://", "tc://")
_BOOKKEEPING = names("type function execution_id internal view")
_OF_A_PART = _BOOKKEEPING | names(
    """refusal citations cache_breakpoint text reasoning summary signature redacted tool_type id
    name context arguments result error image detail audio video document format filename
    mime_type"""
)
"""With the keys that are read in their own way."""


class ToolCall(BaseModel, extra="allow"):
    id: str | None = None
    function: str
    arguments: Any = None
    parse_error: str | None = None
    """It quotes the arguments that could not be parsed."""


class Message(BaseModel, extra="allow"):
    id: str | None = None
    role: str
    content: str | list[dict[str, Any]] = ""
    source: str | None = None
    model: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: Any = None
    reasoning: str | None = None
    """Before reasoning was a part of the content."""
    error: Any = None
    tool_error: str | None = None
    """Before `error`."""


@dataclass
class Said:
    """A message, with its attachments in their places."""

    message: Message
    role: str
    text: str = ""
    calls: list[dict[str, Any]] = field(default_factory=list)
    reasoning: str = ""
    results: list[str] = field(default_factory=list)
    """Of the tools that the provider ran."""
    images: list[str] = field(default_factory=list)
    more: dict[str, Any] = field(default_factory=dict)
    """Other keys of its turn."""

    @property
    def key(self) -> str:
        """Equal for a message and its copies, which in old logs have no ids."""
        held = [self.role, self.text, self.calls, self.results, self.images, self.more]
        return dumps([*held, self.message.tool_call_id], sort_keys=True)

    def less(self, other: "Said") -> "Said":
        """What the other copy of it has lost."""
        return Said(
            self.message,
            self.role,
            "" if self.text in other.text else self.text,
            [call for call in self.calls if call not in other.calls],
            results=[result for result in self.results if result not in other.results],
            images=[image for image in self.images if image not in other.images],
            more={key: value for key, value in self.more.items() if other.more.get(key) != value},
        )

    @property
    def turns(self) -> list[dict[str, Any]]:
        given = {"tool_calls": self.calls, "reasoning": self.reasoning}
        turn = self.more | {"role": self.role, "content": self.text}
        turn |= {key: value for key, value in given.items() if value}
        return [turn, *({"role": "tool", "content": result} for result in self.results)]


def with_repeats_marked(messages: Iterable[Said]) -> Iterator[Said]:
    """An image becomes one frame, and each `[image]` beyond the frames counts as unread."""
    seen = set[str]()
    for said in messages:
        repeats = len(said.images) - len(set(said.images) - seen)
        seen.update(said.images)
        yield replace(said, text=said.text.replace("[image]", "[same image]", repeats))


class Attachments:
    def __init__(self, attachments: Mapping[str, str]) -> None:
        self.are_lacking = False
        self._attachments = attachments

    def said(self, message: Message) -> Said:
        said = Said(message, message.role, more=self._others(message.model_extra))
        content, thoughts, words = message.content, [message.reasoning], []
        for call in message.tool_calls or ():
            written = self._call(call.function, call.arguments or call.parse_error)
            said.calls.append(self._others(call.model_extra) | written)
        for part in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            match kind := part.get("type", "text"):
                case "text":
                    words.append(self.text(part.get("text")))
                case "reasoning":
                    thoughts.append(part.get("summary" if part.get("redacted") else "reasoning"))
                case "tool_use":  # A tool that the provider ran.
                    said.calls.append(self._call(str(part.get("name")), part.get("arguments")))
                    said.results.append(self.text(part.get("error") or part.get("result")))
                case "data":  # The provider's own bookkeeping.
                    part = {"data": list(calls_under("data", part.get("data")))}
                case "image" | "audio" | "video" | "document":
                    words.append(f"[{kind}]")
                    said.images += [self.text(part.get("image"))] * (kind == "image")
                case _:
                    part = {f"{kind} part": part}
            if others := self._others(part, _OF_A_PART):
                said.more.setdefault("parts", []).append(others)
        if error := mapping(message.error).get("message") or message.tool_error:
            words.append(f"Error: {self.text(error)}")
        said.text = "\n".join(filter(None, words))
        said.reasoning = "\n".join(map(self.text, filter(None, thoughts)))
        return said

    def text(self, value: Any) -> str:
        return "" if value is None else str(self._resolved(value))

    def _call(self, name: str, arguments: Any) -> dict[str, Any]:
        return {"function": {"name": name, "arguments": self._resolved(arguments) or ""}}

    def _others(
        self, fields: dict[str, Any] | None, known: frozenset[str] = _BOOKKEEPING
    ) -> dict[str, Any]:
        pairs = (fields or {}).items()
        return {key: self._resolved(value) for key, value in pairs if value and key not in known}

    def _resolved(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._resolved(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._resolved(item) for item in value]
        if not isinstance(value, str) or not value.startswith(_REFERENCES):
            return value
        key = value.partition("://")[2]
        self.are_lacking |= key not in self._attachments
        return self._attachments.get(key, value)


_SCORING = {"scorer", "scorers"}
_AGENTS = {"agent", "handoff"}


class Choice(BaseModel):
    message: Message
    stop_reason: str | None = None


class Output(BaseModel):
    choices: list[Choice] = []
    usage: dict[str, Any] | None = None
    error: str | None = None

    @property
    def has_tokens(self) -> bool:
        return bool((self.usage or {}).get("output_tokens"))

    def failure(self, choice: Choice) -> str | None:
        """Inspect gives a server's error as the model's message. Its stop reason tells it apart."""
        is_blocked = choice.stop_reason == "content_filter" and not self.has_tokens
        if choice.message.tool_calls:
            return None
        if is_blocked or self.error or choice.stop_reason == "model_length":
            return choice.stop_reason or "error"
        return None


class ModelEvent(BaseModel):
    model: str | None = None
    role: str | None = None
    origin: str | None = None
    tools: list[Any] = []
    input: list[Any] = []
    input_refs: list[tuple[int, int]] | None = None
    """Ranges of the sample's pool of messages."""
    output: Output = Output()


class ToolEvent(BaseModel):
    id: str | None = None
    function: str
    arguments: Any = None
    result: Any = None
    error: Any = None


def is_the_policys(event: ModelEvent, policy: str, span: str) -> bool:
    """A solver may also ask a judge, a simulated user or a summariser. They have no tools."""
    if event.tools or any(choice.message.tool_calls for choice in event.output.choices):
        return event.origin in (None, "agent", "tool")
    is_own = event.model in (None, policy) and event.role is None
    return event.origin in (None, "agent") and (is_own or span in _AGENTS)


def outside_scoring(events: Iterable[Any]) -> Iterator[tuple[dict[str, Any], str]]:
    """Each event, and the type of the nearest span around it.

    Old logs mark scoring with steps, and nest a tool's or a subtask's events in it.
    """
    kinds: dict[str, str] = {}
    in_step, waiting = False, list(events)[::-1]
    while waiting:
        if not isinstance(event := waiting.pop(), dict):
            continue
        kind = str(event.get("type"))
        if event.get("event") == "span_begin":
            around = kinds.get(str(event.get("parent_id")), "")
            kinds[str(event.get("id"))] = around if around in _SCORING else kind
        elif event.get("event") == "step" and kind in _SCORING:
            in_step = event.get("action") == "begin"
        elif not in_step and (around := kinds.get(str(event.get("span_id")), "")) not in _SCORING:
            yield event, around
            if isinstance(nested := event.get("events"), list):
                waiting += reversed(nested)
