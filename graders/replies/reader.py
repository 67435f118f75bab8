"""Walks an answer, through text in JSON and JSON in text, and collects what it finds in order."""

from typing import Any

from graders.replies import formats
from graders.replies.code import (
    MAX_DEPTH,
    bare_program,
    flattened,
    line_of_code,
    program,
    scalar,
    written_call,
)
from graders.replies.formats import is_error_body, is_error_text
from graders.replies.reply import Item, Piece, Reply, one_line, steps, with_echo_marked
from graders.replies.segments import Kind, Segment, channels, is_harmony, segments
from graders.text import without_blobs
from graders.traces.literals import structure
from graders.traces.turns import (
    PLAN_KEYS,
    as_mapping,
    calls_under,
    folded,
    is_passed_over,
    mapping,
    without_labels,
)


class Reader:
    def __init__(self, request: str = "") -> None:
        self.reply = Reply()
        self._pieces = self.reply.pieces
        self._request = request
        self._depth = 0

    def read(self, node: Any, key: str = "", *, parts: bool = False) -> None:
        """With `parts`, a list is a message's content, and no plan."""
        start = len(self._pieces)
        self._depth += 1
        if self._depth > MAX_DEPTH:
            self._say(flattened(node))
        elif isinstance(node, str):
            self._text(without_blobs(node))
        elif isinstance(node, dict):
            self._object(node, parts)
        elif isinstance(node, list):
            self._list(node, key, parts)
        elif node is not None or key:
            self._pieces.append(Piece(scalar(node), blank=node is None))
        self._depth -= 1
        self.reply.label(start, scalar(key))

    def message(self, message: dict[str, Any], response: Any = None, *, own: bool = False) -> None:
        """Reads the keys that the formats define, after a `response` beside them, and then others.

        With `own`, the policy may have written the keys, so that even an empty one says something.
        """
        first = len(self._pieces)
        self.read(response)
        self._message(message, first, own)

    def others(self, fields: dict[str, Any], first: int = 0, *, own: bool = False) -> None:
        """Reads keys that no format defines, but for labels and bookkeeping that hold no call."""
        arguments = formats.arguments_beside(fields)
        for key, value in fields.items():
            name, start = folded(key), len(self._pieces)
            if value is None or (value in ("", [], {}) and not own and key not in PLAN_KEYS):
                continue
            if name in formats.NESTED_KEYS and (nested := as_mapping(value)) is not None:
                self._nested(nested, first)
            elif name in formats.TOLD_KEYS:
                self._result(without_labels(value))
            elif name == "audio" and isinstance(value, dict):
                self.read(value.get("transcript") or "[audio]")
                self._nested(formats.without(value, {"transcript", "data", "format"}), first)
            elif name in ("images", "experimental_attachments") and value:
                self._say(" ".join(["[image]"] * (len(value) if isinstance(value, list) else 1)))
            elif key in arguments or not is_passed_over(key, value):
                self._other(key, without_labels(value), first, own or key in PLAN_KEYS)
                continue
            if name not in formats.NESTED_KEYS and (calls := list(calls_under(key, value))):
                self._calls(without_labels(calls))
                self.reply.merge_calls(first, start)

    def _nested(self, fields: dict[str, Any], first: int) -> None:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            self._say(flattened(fields))
        else:
            self._message(fields, first, own=False)
        self._depth -= 1

    def _message(self, message: dict[str, Any], first: int, own: bool) -> None:
        for key in formats.THOUGHT_KEYS:
            self._think(message.get(key))
        for key in formats.CONTENT_KEYS:
            if key != "text" or message.get(key) != message.get("content"):
                self.read(message.get(key), parts=True)
        for key in formats.CALL_KEYS:
            if message.get(key):
                start = len(self._pieces)
                self._calls(message[key])
                self.reply.merge_calls(first, start)
        self.others(formats.without(message, formats.MESSAGE_KEYS), first, own=own)

    def _other(self, key: str, value: Any, first: int, own: bool) -> None:
        start, had_empty_plan = len(self._pieces), self.reply.has_empty_plan
        is_vector = isinstance(value, list) and all(type(item) in (int, float) for item in value)
        if not own and (is_vector or value == {}):
            return
        self._fields({key: value})
        if key == "error":
            self.reply.mark_as_error(start)
        if not own:
            self.reply.has_empty_plan = had_empty_plan
            self.reply.drop_copy(first, start)
            if isinstance(value, int | float):
                self.reply.mark_as_blank(start)

    def _calls(self, calls: Any) -> None:
        if isinstance(calls, str) and (parsed := structure(calls)) is not None:
            calls = parsed
        self._depth += 1
        for item in calls if isinstance(calls, list) else [calls]:
            call = formats.as_call(mapping(item), expected=True)
            if call and self._depth <= MAX_DEPTH:
                self._call(call)
            else:
                self.read(item)
        self._depth -= 1

    def _call(self, call: formats.Call) -> None:
        self._pieces.append(Piece(text := written_call(call.name, call.arguments), (text,)))
        self._fields(call.rest)
        for result in call.returned:
            self._result(result)

    def _say(self, text: str) -> None:
        if text:
            self._pieces.append(Piece(text))

    def _think(self, thought: Any) -> None:
        if thought:
            self.reply.thoughts.append(formats.text_in(thought))

    def _result(self, result: Any) -> None:
        reader = Reader()
        reader._depth = self._depth
        reader.read(result, parts=True)
        self.reply.results += reader.reply.everything

    def _list(self, items: list[Any], key: str, parts: bool) -> None:
        if not parts and not items:
            self.reply.has_empty_plan = True
            self._say("none" if key else "plan: none")
        parts = parts or all(isinstance(item, dict) and formats.is_part(item) for item in items)
        self.reply.has_steps |= not parts
        if all(isinstance(item, int | float) for item in items):
            self._say(", ".join(map(scalar, items)))
            return
        # A step that repeats the request carries it out.
        request, self._request = self._request, self._request if parts else ""
        for item in items:
            start = len(self._pieces)
            self.read(item, parts=parts)
            if not parts and isinstance(item, dict):
                self.reply.as_one_step(start)
            if not parts:
                is_plan = not key or folded(key) in PLAN_KEYS
                self.reply.mark_as_item(start, Item.OF_A_PLAN if is_plan else Item.OF_A_LIST)
        self._request = request

    def _object(self, node: dict[str, Any], parts: bool) -> None:
        if is_error_body(node):
            start = len(self._pieces)
            self._fields(node)
            self.reply.mark_as_error(start)
        elif (body := formats.opened_body(node)) is not None:
            start = len(self._pieces)
            self.read(body[0], parts=True)
            self._message(body[1], start, own=False)
        elif (message := formats.as_message(node)) is not None:
            self.message(message, own=True)
        elif (call := formats.as_call(node)) and (call.arguments or not formats.result_of(node)):
            self._call(call)
        else:
            self._part({k: v for k, v in node.items() if v is not None} if parts else node, parts)

    def _part(self, node: dict[str, Any], expected: bool) -> None:
        if (thoughts := formats.thought_of(node)) is not None:
            self.reply.thoughts.append(formats.text_in(thoughts))
        elif (results := formats.result_of(node)) is not None:
            for result in results:
                self._result(result)
        elif key := formats.text_key(node, expected=expected):
            self.read(node[key])
            self._fields(formats.rest(node, key))
        elif mark := formats.media_of(node):
            self._say(mark)
            self._fields(formats.rest(node, *formats.MEDIA_FIELDS))
        else:
            self._fields(node)

    def _fields(self, node: dict[str, Any]) -> None:
        for key, value in node.items():
            start = len(self._pieces)
            if key in formats.CALL_KEYS and value:
                self._calls(value)
            else:
                self.read(value, str(key))
            if len(self._pieces) == start and value in ("", {}):
                self._pieces.append(Piece(f"{scalar(key)}: none", blank=True))

    def _text(self, text: str) -> None:
        if is_harmony(text) and structure(text) is None:
            for segment in channels(text):
                if segment.kind is Kind.PROSE:
                    self._channel(segment.text)
                else:
                    self._segment(segment, followed=False)
        else:
            self._channel(text)

    def _channel(self, text: str) -> None:
        if not self._whole(text):
            found = segments(text)
            for index, segment in enumerate(found):
                if not (
                    len(found) > 1 and segment.kind is Kind.PROSE and self._whole(segment.text)
                ):
                    self._segment(segment, followed=index + 1 < len(found))

    def _whole(self, text: str) -> bool:
        """Reads text that is all of one kind."""
        if is_error_text(text.strip()):
            self._pieces.append(Piece(one_line(text), error=True))
        elif (value := structure(text)) is not None:
            self.read(value)
        elif pieces := bare_program(text):
            self._pieces += pieces
        else:
            return False
        return True

    def _segment(self, segment: Segment, *, followed: bool) -> None:
        match segment.kind:
            case Kind.THOUGHT:
                self._think(segment.text.strip())
            case Kind.JSON:
                self.read(segment.value)
            case Kind.CALL:
                self._calls(segment.value)
            case Kind.RESULT:
                self._result(segment.value)
            case Kind.FENCED if structure(segment.text) is None and (code := program(segment.text)):
                self.reply.has_empty_plan |= not code.has_statements
                self._pieces += code.pieces or [Piece("plan: none")]
            case Kind.FENCED:
                self.read(segment.text)
            case Kind.PROSE:
                text = with_echo_marked(segment.text, self._request, followed=followed)
                for step, is_marked in steps(text):
                    item = Item.OF_A_PLAN if is_marked else Item.NONE
                    self._pieces += line_of_code(step) or [Piece(step, item=item)]
