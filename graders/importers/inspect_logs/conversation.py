"""A sample's whole conversation: its final messages, and among them what only its events hold.

Sub-agents keep their messages to themselves, and an agent may trim or rewrite its own.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import BaseModel, ValidationError

from graders.traces.document import dumps
from graders.traces.turns import calls_under, mapping, names

SCRIPTED = "scripted"
"""The role of an answer that the data set wrote, as an example or an opening. It is not graded."""

_UNKNOWN_EVENT = "The log has events of an unknown form; import the log with a newer flipgrade."
_NO_INPUT = "The log lacks messages that its events refer to; import the log as Inspect wrote it."
_NO_CALL = "The log has a tool's result without its call; import the log with its events."
_NO_ATTACHMENT = "The log lacks attachments that it refers to; import the log as Inspect wrote it."
_CUT = "The model ran out of context as it answered; run the sample again with a larger one."

_SCORING = {"scorer", "scorers"}
_AGENTS = {"agent", "handoff"}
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


@dataclass
class Turn:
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

    def less(self, other: "Turn") -> "Turn":
        """What the other copy of it has lost."""
        return Turn(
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


class Attachments:
    def __init__(self, attachments: Mapping[str, str]) -> None:
        self.are_lacking = False
        self._attachments = attachments

    def said(self, message: Message) -> Turn:
        said = Turn(message, message.role, more=self._others(message.model_extra))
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


class Conversation:
    def __init__(
        self, final: Sequence[Message], given: Sequence[Message], attachments: Attachments
    ) -> None:
        """The data set wrote the messages that are `given`."""
        self.failure: str | None = None
        """Why the server gave no answer to the last request."""
        self._attachments, self._gaps = attachments, dict[str, None]()
        self._given = {each for m in given for each in (m.id, attachments.said(m).key) if each}
        self._final = [attachments.said(message) for message in final]
        self._by_id = {said.message.id: n for n, said in enumerate(self._final) if said.message.id}
        self._by_call = {key: n for n, said in enumerate(self._final) for key in _call_keys(said)}
        self._by_key = defaultdict[str, deque[int]](deque)
        for number, said in enumerate(self._final):
            self._by_key[said.key].append(number)
        self._seen = set(self._by_key)
        self._calls = {_key(call) for said in self._final for call in said.calls}
        self._generated: set[int] = set()
        self._failed: dict[int, str] = {}
        self._added = defaultdict[int, list[Turn]](list)
        """By the place of the final message that they come before."""
        answers = (n for n, said in enumerate(self._final) if self._role(said) == "assistant")
        self._at = next(answers, len(final))
        self._inputs: set[str | int] = set()
        self._pooled: dict[int, int] = {}
        """How far the pool has been read from each start. Most inputs extend an earlier one."""
        self._call_ids = {call.id for message in final for call in message.tool_calls or ()}

    def add_events(self, events: Iterable[Any], policy: str | None, pool: Sequence[Any]) -> None:
        """With no `policy`, only calls are taken."""
        another_spoke = False
        for event, span in _outside_scoring(events):
            try:
                if event.get("event") == "tool":
                    self._add_tool(ToolEvent.model_validate(event))
                elif event.get("event") == "model":
                    asked = ModelEvent.model_validate(event)
                    if _is_the_policys(asked, policy or "", span):
                        if policy:
                            self._add_input(asked, pool)
                        self.add_output(asked.output)
                    elif policy:
                        another_spoke |= asked.origin in (None, "agent")
                elif another_spoke and span != "tool" and event.get("action") == "exec":
                    # The solver may have run what that model wrote.
                    command = {key: event[key] for key in ("cmd", "input") if event.get(key)}
                    self._add_tool(ToolEvent(function="exec", arguments=command))
            except ValidationError:
                self._gaps[_UNKNOWN_EVENT] = None

    def add_output(self, output: Output, *, is_last: bool = False) -> None:
        """A solver may set the sample's output, which `is_last`, and leave the messages alone."""
        self._at = len(self._final) if is_last else self._at
        for choice in output.choices:
            said, failure = self._attachments.said(choice.message), output.failure(choice)
            self.failure = failure
            said, number = self._less_submit(said) or (said, self._place(said, is_last))
            # An agent that recovers from a failure throws that message away.
            if failure and number is not None:
                self._failed[number] = failure
                self._gaps |= {_CUT: None} if output.has_tokens else {}
            elif not failure and not (is_last and said.key in self._seen):
                self._add(said, number)
            self._seen.add(said.key)

    @property
    def messages(self) -> Iterator[Turn]:
        for number, said in enumerate(self._final):
            yield from self._added[number]
            if failure := self._failed.get(number):
                # Kept for people, under a key that no grader reads.
                why = {"stop_reason": failure, "stop_details": {"message": said.text}}
                yield replace(said, text="", more=said.more | why)
            else:
                yield said if number in self._generated else replace(said, role=self._role(said))
        yield from self._added[len(self._final)]

    @property
    def left_out(self) -> list[str]:
        answered = (said.message.tool_call_id for said in self._final if said.role == "tool")
        lacks_call = any(type(id) is str and id not in self._call_ids for id in answered)
        found = {_NO_CALL: lacks_call, _NO_ATTACHMENT: self._attachments.are_lacking}
        return [*self._gaps, *(gap for gap, is_there in found.items() if is_there)]

    def _role(self, said: Turn) -> str:
        """Inspect's `run()` marks the model's own turns as input too, so the mark is not enough."""
        message = said.message
        is_given = message.id in self._given or (said.key in self._given and not message.model)
        is_scripted = said.role == "assistant" and message.source == "input" and is_given
        return SCRIPTED if is_scripted else said.role

    def _place(self, said: Turn, is_last: bool) -> int | None:
        """Among the final messages, of one that the model generated."""
        number, alike = self._by_id.get(said.message.id or ""), self._by_key[said.key]
        if number is None:  # A handoff copies a sub-agent's messages, under new ids.
            number = next(filter(None, map(self._by_call.get, _call_keys(said))), None)
        if number is None and is_last:
            return alike[-1] if alike else None
        while number is None and alike:
            if (first := alike.popleft()) >= self._at:
                number = first
        if number is not None and not is_last:
            self._generated.add(number)
            self._at = max(self._at, number + 1)
        return number

    def _add(self, said: Turn, number: int | None = None) -> None:
        """Of a message that is also among the final ones, only what it has lost there."""
        self._calls.update(map(_key, said.calls))
        self._call_ids.update(call.id for call in said.message.tool_calls or ())
        if number is not None:
            said = said.less(self._final[number])
        if said.text or said.calls or said.results or said.more:
            self._added[self._at].append(said)

    def _add_input(self, event: ModelEvent, pool: Sequence[Any]) -> None:
        sent: dict[str | int, Any] = {dumps(message): message for message in event.input}
        for start, end in event.input_refs or ():
            self._gaps |= {_NO_INPUT: None} if end > len(pool) else {}
            new = range(self._pooled.get(start, max(start, 0)), min(end, len(pool)))
            sent |= {number: pool[number] for number in new}
            self._pooled[start] = max(new.start, new.stop)
        for name, message in sent.items():
            if name not in self._inputs:
                self._inputs.add(name)
                self._add_if_new(said := self._attachments.said(Message.model_validate(message)))
                if said.role != "assistant" and (alike := self._by_key[said.key]):
                    self._at = max(self._at, self._by_id.get(said.message.id or "", alike[0]) + 1)

    def _add_if_new(self, said: Turn) -> None:
        if said.key not in self._seen:
            self._seen.add(said.key)
            self._add(replace(said, role=self._role(said)), self._by_id.get(said.message.id or ""))

    def _add_tool(self, event: ToolEvent) -> None:
        call = ToolCall(id=event.id, function=event.function, arguments=event.arguments)
        said = self._attachments.said(Message(role="assistant", tool_calls=[call]))
        if self._less_submit(said):
            return
        is_garbled = mapping(event.error).get("type") == "parsing"
        if not (event.id in self._call_ids and (is_garbled or _key(said.calls[0]) in self._calls)):
            self._add(said)
        result = [event.result] if isinstance(event.result, dict) else event.result
        content = result if isinstance(result, list) else self._attachments.text(result)
        returned = Message(role="tool", content=content, error=event.error, tool_call_id=event.id)
        self._add_if_new(self._attachments.said(returned))

    def _less_submit(self, said: Turn) -> tuple[Turn, int] | None:
        """Inspect's agents replace a call of `submit` with its answer, in the message returned."""
        for call in said.calls:
            match call["function"]:
                case {"name": "submit", "arguments": {"answer": str(answer), **more}} if not more:
                    for number, kept in reversed(list(enumerate(self._final))):
                        if kept.role == "assistant" and kept.text.endswith(answer):
                            return replace(said, calls=[c for c in said.calls if c != call]), number
        return None


def with_repeats_marked(messages: Iterable[Turn]) -> Iterator[Turn]:
    """An image becomes one frame, and each `[image]` beyond the frames counts as unread."""
    seen = set[str]()
    for said in messages:
        repeats = len(said.images) - len(set(said.images) - seen)
        seen.update(said.images)
        yield replace(said, text=said.text.replace("[image]", "[same image]", repeats))


def _is_the_policys(event: ModelEvent, policy: str, span: str) -> bool:
    """A solver may also ask a judge, a simulated user or a summariser. They have no tools."""
    if event.tools or any(choice.message.tool_calls for choice in event.output.choices):
        return event.origin in (None, "agent", "tool")
    is_own = event.model in (None, policy) and event.role is None
    return event.origin in (None, "agent") and (is_own or span in _AGENTS)


def _outside_scoring(events: Iterable[Any]) -> Iterator[tuple[dict[str, Any], str]]:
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


def _call_keys(said: Turn) -> Iterator[tuple[str, str]]:
    pairs = zip(said.message.tool_calls or (), said.calls, strict=False)
    return ((call.id, _key(written)) for call, written in pairs if call.id)


def _key(call: dict[str, Any]) -> str:
    return dumps(call["function"], sort_keys=True)
