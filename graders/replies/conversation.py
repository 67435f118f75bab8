"""Finds what there is to grade in an episode: each answer with its request, and what is unread."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from graders.replies import formats
from graders.replies.actions import actions_in, describe_motion, told
from graders.replies.formats import MEDIA_MARK, is_error_text
from graders.replies.reader import Reader
from graders.replies.reply import Reply, joined
from graders.replies.segments import is_harmony
from graders.text import without_blobs
from graders.traces import Episode
from graders.traces.episode import Unread
from graders.traces.literals import structure
from graders.traces.turns import (
    CALL_FIELDS,
    Speaker,
    calls_under,
    is_label,
    mapping,
    speaker,
    unwrapped,
    without_labels,
)


def observed(turn: dict[str, Any]) -> list[str]:
    key = "output" if "output" in turn else _content_key(turn)
    reader = Reader()
    reader.read(turn.get(key), parts=True)
    return [*reader.reply.everything, *_beside(turn, key)]


def calls_kept_on(turn: dict[str, Any]) -> list[Any]:
    """A recorder may keep a call only on the turn of its result."""
    beside = formats.without(turn, {"role", "type", "output", *formats.CONTENT_KEYS})
    if (call := formats.as_call(beside)) and call.arguments is not None:
        return [{"name": call.name, "arguments": call.arguments}]
    return [call for key, value in beside.items() for call in calls_under(key, value)]


def asked(turn: dict[str, Any]) -> tuple[str, list[str]]:
    """The user's words as they were, and all else in that turn, such as tool results."""
    content = turn.get(content_key := _content_key(turn))
    words, results = [], []
    for part in content if isinstance(content, list) else _unflattened(content):
        if key := formats.text_key(mapping(part), expected=True):
            results += _beside(formats.rest(part), key)
            part = part[key]
        if isinstance(part, str) and not part.lstrip().startswith("<tool_response>"):
            words.append(without_blobs(part))
        else:
            reader = Reader()
            reader.read(part, parts=True)
            words += filter(None, [reader.reply.text])
            results += filter(None, [*reader.reply.results, *reader.reply.thoughts])
    return "\n".join(words).strip(), [*results, *_beside(turn, content_key)]


def _content_key(turn: dict[str, Any]) -> str:
    return next((key for key in formats.CONTENT_KEYS if turn.get(key) is not None), "content")


def _beside(turn: dict[str, Any], read: str) -> list[str]:
    reader = Reader()
    reader.message({key: value for key, value in turn.items() if value != turn.get(read)})
    return reader.reply.everything


def _unflattened(content: Any) -> list[Any]:
    """Ingest writes the parts that stand beside text as JSON, each on its own line."""
    if not isinstance(content, str) or '"type"' not in content:
        return [content]
    lines = [(line, mapping(structure(line))) for line in content.split("\n")]
    return [part if formats.result_of(part) else line for line, part in lines]


OUTCOME_ONLY = "The trace holds an outcome only: no response and no steps."
_EARLIER_REQUESTS = 8
_BESIDE = "\0response"
"""Marks the turn made of a trace's own `response` and `tool_calls`."""
_CALL_IDS = ("tool_call_id", "call_id")
_MARKUP = re.compile(r"[<\[{\u25c1]")


@dataclass(frozen=True)
class Exchange:
    request: str
    """The instruction, or the user's turn before the answer."""
    said: str
    """Everything in the answer that is not known to be a call, as one line."""
    calls: tuple[str, ...] = ()
    """Each like ``place(object=box, on=shelf)``."""
    text: str = ""
    """What was said and called, in the order given, as one line. A model reads this."""
    reasoning: str = ""
    """Kept, and not graded."""
    earlier_requests: tuple[str, ...] = ()
    observations: tuple[str, ...] = ()
    """What the policy was told since its previous answer, requests aside: by a tool or the system.

    The last answer also has what came after it, and the requests that are too early to be its own.
    """
    empty_plan: bool = False
    """There is an empty list or code with no statement, and no call or other list."""
    motion_only: bool = False
    from_steps: bool = False
    """It holds the steps' actions: what was done, and not only planned."""
    actions: tuple[str, ...] = ()
    """The answer as a list of things to do, in order."""

    def __post_init__(self) -> None:
        if not self.text:
            object.__setattr__(self, "text", joined([self.said, *self.calls]))


class Conversation:
    """One pass over the turns. It loses nothing: what fits no exchange is listed by its path."""

    def __init__(self, episode: Episode) -> None:
        self.answers: list[Exchange] = []
        self.requests = [without_blobs(episode.instruction)] if episode.instruction else []
        self.strangers: list[str] = []
        """Turns whose role is not known."""
        self.orphans: list[str] = []
        """Results of a call, in a conversation that has had none."""
        self.errors: list[str] = []
        """Errors that are all the answer to their request."""
        self.said: list[tuple[str, str]] = []
        self.heard: list[tuple[str, str]] = []
        """The path and text of what the policy said, and of what it was asked or told."""
        self._calls: set[str] = set()
        self._results: list[str] = []
        self._thoughts: list[str] = []
        self._failed: list[tuple[str, str]] = []
        self._answered = 0
        """How many requests there were at the last answer."""
        for path, who, turn in _turns(episode):
            self._read(path, who, turn)
        self._close_request()
        for path, value in (episode.context or {}).items():
            if path != "messages":
                self._told(path, [text for text in _sent(value) if text not in self.requests])

    def with_the_rest(self, last: Exchange) -> Exchange:
        """The last answer, with all that the policy was told and that no answer holds."""
        held = {*last.earlier_requests, last.request}
        rest = [request for request in self.requests if request not in held]
        return replace(last, observations=(*last.observations, *self._results, *rest))

    def _read(self, path: str, who: Speaker | None, turn: dict[str, Any]) -> None:
        if who is Speaker.POLICY:
            self._answer(path, turn)
        elif who is Speaker.TOOL:
            kept = {"tool_calls": calls_kept_on(turn)}
            if kept["tool_calls"] and not self._calls.issuperset(_reply(kept, "").calls):
                self._answer(path, kept)
            self.orphans += [path] * (not self._calls and not turn.keys().isdisjoint(_CALL_IDS))
            self._told(path, observed(turn))
        elif who is Speaker.USER:
            request, beside = asked(formats.without(turn, {"response"}))
            self._told(path, beside)
            self.heard.append((path, request))
            if request and request not in self.requests[-1:]:
                self._close_request()
                self.requests.append(request)
                self._thoughts = []
            if turn.get("response"):
                self._answer(path, {_BESIDE: turn["response"]})
        else:
            self.strangers += [path] * (who is None)
            # A turn by a judge holds a label.
            if not is_label(str(turn.get("role")), None):
                self._told(path, _sent(turn))

    def _told(self, path: str, texts: list[str]) -> None:
        self._results += texts
        self.heard += ((path, text) for text in texts)

    def _answer(self, path: str, turn: dict[str, Any]) -> None:
        request = self.requests[-1] if self.requests else ""
        reply = _reply(turn, request)
        self._thoughts += reply.thoughts
        self._calls.update(reply.calls)
        self.said.append((path, reply.text))
        if reply.fault:
            # An error of one word has no room for a deed.
            self._failed += [(path, reply.text)] * (" " in reply.text and not reply.is_null)
        elif not (_BESIDE in turn and self._repeats(reply)):
            exchange = Exchange(
                request,
                reply.said,
                reply.calls,
                reply.text,
                "\n".join(filter(None, self._thoughts)),
                tuple(self.requests[-1 - _EARLIER_REQUESTS : -1]),
                tuple(self._results),
                reply.empty_plan,
                actions=reply.actions,
            )
            self.answers.append(exchange)
            self._results, self._thoughts, self._answered = [], [], len(self.requests)
        self._told(path, reply.results)

    @property
    def _is_answered(self) -> bool:
        return bool(self.answers) and self._answered == len(self.requests)

    def _repeats(self, reply: Reply) -> bool:
        """Runners often copy the last turn to `response`."""
        return self._is_answered and reply.text in (self.answers[-1].text, self.answers[-1].said)

    def _close_request(self) -> None:
        """What looks like an error may be the policy's report, so it is read with the answer."""
        if self._failed and self._is_answered:
            last, texts = self.answers[-1], [text for _, text in self._failed]
            said, text = joined([last.said, *texts]), joined([last.text, *texts])
            self.answers[-1] = replace(last, said=said, text=text)
        else:
            self.errors += (path for path, _ in self._failed)
        self._failed = []


def exchanges(episode: Episode) -> list[Exchange]:
    """Every answer that can be graded, in order."""
    talk = Conversation(episode)
    found = _with_steps(episode, [*talk.answers], talk.requests)
    if found:
        # Not every grader reads the steps' exchange.
        last = max(len(talk.answers) - 1, 0)
        found[last] = talk.with_the_rest(found[last])
    return found


def _with_steps(episode: Episode, found: list[Exchange], requests: list[str]) -> list[Exchange]:
    instruction = without_blobs(episode.instruction or "")
    if done := tuple(told(actions_in(episode.steps or ()))):
        last = found[-1] if found else Exchange(requests[-1] if requests else "", "")
        earlier = last.earlier_requests
        found.append(Exchange(last.request, "", done, earlier_requests=earlier, from_steps=True))
    if not found and episode.steps:
        motion = describe_motion(episode.steps)
        return [Exchange(instruction, motion, motion_only=True)]
    return found


def why_ungradable(episode: Episode) -> str | None:
    if episode.steps or is_ordinary(episode.response):
        return None
    fault = None
    for _, who, turn in _turns(episode):
        if who is Speaker.POLICY and (
            is_ordinary(turn.get("content")) or (fault := _reply(turn, "").fault) is None
        ):
            return None
    if episode.turns and fault is None:
        return "The turns hold no assistant turn."
    return fault or OUTCOME_ONLY


def is_ordinary(text: Any) -> bool:
    """Text that is sure to be an answer, which spares ingest the parsing."""
    if not isinstance(text, str) or not text[:1].isalnum():
        return False
    if _MARKUP.search(text) or is_harmony(text):
        return False
    return not is_error_text(text.partition("```")[0].strip())


def _turns(episode: Episode) -> Iterator[tuple[str, Speaker | None, dict[str, Any]]]:
    response, calls = episode.response, episode.tool_calls
    lists: dict[str, Any] = {"turns": episode.turns, "messages": _other_messages(episode)}
    if transcript := _transcript(response):
        lists["response"], response = transcript, None
    for field, turns in lists.items():
        for number, turn in enumerate(turns or ()):
            message = unwrapped(turn) if isinstance(turn, dict) else {"content": turn}
            # Whatever it is called, only the policy makes calls.
            who = speaker(message) or (Speaker.POLICY if _reply(message, "").calls else None)
            yield f"{field}[{number}]", who, message
    if response is not None or calls:
        is_keyed = isinstance(calls, dict) and not calls.keys().isdisjoint(CALL_FIELDS)
        fields = calls if is_keyed else {"tool_calls": calls}
        yield "response", Speaker.POLICY, {_BESIDE: response, **fields}


def _other_messages(episode: Episode) -> Iterator[Any]:
    """A record's `messages`, unless its turns say all that they do."""
    messages, turns = (episode.context or {}).get("messages"), episode.turns or ()
    if not isinstance(messages, list):
        yield from filter(None, [messages])
    elif len(messages) != len(turns) or not all(map(_say_the_same, messages, turns)):
        yield from messages


def _say_the_same(message: Any, turn: Any) -> bool:
    if message == turn:
        return True
    one, other = (Conversation(Episode(turns=[each])) for each in (message, turn))
    return (one.said, one.heard) == (other.said, other.heard)


def _sent(value: Any) -> list[str]:
    """The words of a system prompt, which may be text, parts, a message or a list of those."""
    found: list[str] = []
    for item in value if isinstance(value, list) else [value]:
        is_message = not mapping(item).keys().isdisjoint(("role", "parts", "content"))
        words, beside = asked(item if is_message else {"content": [item]})
        found += filter(None, [words, *beside])
    return found


def _transcript(response: Any) -> list[Any]:
    """An agent's whole conversation, given as its response."""
    if isinstance(response, dict) and response.keys() == {"messages"}:
        response = response["messages"]
    if not isinstance(response, list):
        return []
    speakers = {speaker(unwrapped(mapping(item))) for item in response}
    return response if Speaker.POLICY in speakers and len(speakers) > 1 and all(speakers) else []


def _reply(turn: dict[str, Any], request: str) -> Reply:
    reader, bare = Reader(request), formats.without(turn, {"role"})
    if _BESIDE in turn:
        reader.message(formats.without(turn, {_BESIDE}), turn[_BESIDE])
    elif formats.as_call(turn) and "content" not in turn:
        reader.read(without_labels(bare))
    elif (thought := formats.thought_of(bare)) is not None:
        reader.reply.thoughts.append(formats.text_in(thought))
    else:
        has_body = not turn.keys().isdisjoint((*formats.CONTENT_KEYS, *formats.CALL_KEYS))
        reader.message(turn, own=not has_body)
    return reader.reply


IMAGES = "A message holds an image that is not among the trace's frames."
"""Like frames, these are for people only where vision is off."""

_LEFT_OUT = "The trace's source shows more of the episode than the trace holds."
_ROLE = (
    "A turn has a role that is not known, and may be the policy's.",
    "Give it the role assistant, user, tool or system.",
)
_STRAY = (
    "A key of the trace that no grader reads may hold what the policy did.",
    'Move it into "response", "tool_calls", "turns" or "steps" if so, and else into "metadata".',
)
_ORPHAN = ("A tool's result has no call before it.", "Add the turn that made the call.")
_ERROR = (
    "An error is all the answer to a request.",
    "Run the episode again, or take out the error.",
)
_MEDIA = (
    "A message holds an image, a sound or a file that no grader reads.",
    "Give what it holds as text.",
)


def unread_in(episode: Episode) -> list[Unread]:
    """Of all that the policy said and did, and all that it was told."""
    talk = Conversation(episode)
    marks = list(_marks(talk.heard))
    images = [path for path, kind in marks if kind == "image"]
    return [
        *_of_the_policy(episode, talk),
        *(Unread(path, *_MEDIA) for path, kind in marks if kind != "image"),
        *(
            Unread(path, IMAGES, 'Give each under "frames"; for an Inspect log, see --key-frames.')
            for path in images[len(episode.frames) :]
        ),
    ]


def unread_of_the_policy(episode: Episode) -> list[Unread]:
    """Of what the policy said and did."""
    return _of_the_policy(episode, Conversation(episode))


def _of_the_policy(episode: Episode, talk: Conversation) -> list[Unread]:
    return [
        *(Unread(f"left_out[{n}]", _LEFT_OUT, why) for n, why in enumerate(episode.left_out)),
        *(Unread(key, *_STRAY) for key in episode.stray_keys),
        *(Unread(path, *_ROLE) for path in talk.strangers),
        *(Unread(path, *_ORPHAN) for path in talk.orphans),
        *(Unread(path, *_ERROR) for path in talk.errors),
        *(Unread(path, *_MEDIA) for path, _ in _marks(talk.said)),
    ]


def _marks(texts: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    return ((path, kind) for path, text in texts for kind in MEDIA_MARK.findall(text))
