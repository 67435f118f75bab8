"""The providers' message formats: which keys hold content, which wrap it, and what is an error."""

import re
from typing import Any, NamedTuple

from graders.traces.literals import structure
from graders.traces.turns import (
    ARGUMENT_KEYS,
    PLAN_KEYS,
    SYSTEM_KEYS,
    Speaker,
    calls_under,
    is_label,
    mapping,
    names,
    speaker,
    unwrapped,
    without_labels,
)

THOUGHT_KEYS = ("reasoning_content", "reasoning", "thinking", "thinking_blocks")
CONTENT_KEYS = ("content", "parts", "text", "refusal")
CALL_KEYS = ("tool_calls", "function_call", "invalid_tool_calls")
MESSAGE_KEYS = frozenset({*THOUGHT_KEYS, *CONTENT_KEYS, *CALL_KEYS})
_CHOICE = "\0choice"
NESTED_KEYS = names("additional_kwargs provider_specific_fields metadata") | {_CHOICE}
"""They hold more keys of the same message."""
TOLD_KEYS = (SYSTEM_KEYS - {"instructions"}) | names(
    "observation observations environment_state scene tool_result tool_results tool_outputs"
)
"""What the policy was told, which a recorder may keep on its turn. It may give instructions too."""
PART_ENVELOPE = names(
    """type id index call_id status annotations citations logprobs cache_control signature extras
    thought thoughtSignature thought_signature caller server_label server_name partial_json view
    parse_error extra_content toolCallId tool_call_id tool_use_id toolUseId is_error
    providerMetadata providerOptions"""
)
MEDIA_MARK = re.compile(
    r"(?<!\S)\[(?:input_)?(image|audio|video|file|document)(?:_url)?\](?![^\s;,])"
)
"""What stands in a text for a part that is no text. Stored turns hold these."""

_TEXT_PARTS = ("text", "output_text", "input_text", "summary_text", "reasoning_text", "refusal")
_THOUGHT_PARTS = ("thinking", "redacted_thinking", "reasoning")
_THOUGHT_FIELDS = ("thinking", "reasoning", "text", "summary", "content")
_THOUGHT_ENVELOPE = PART_ENVELOPE | {*_THOUGHT_FIELDS, "data", "encrypted_content", "redacted"}
_MEDIA = names(
    """image image_url input_image input_audio audio audio_url file input_file video video_url
    input_video document"""
)
_MEDIA_KEYS = ("inlineData", "inline_data", "fileData", "file_data")
MEDIA_FIELDS = _MEDIA.union(
    _MEDIA_KEYS,
    names(
        "source source_type data base64 url mime_type mimeType mediaType detail file_id file_url"
    ),
)
_GENERATED = names("response thinking")
_CALL_TYPES = (
    "function",
    "function_call",
    "tool_call",
    "invalid_tool_call",
    "custom_tool_call",
    "custom",
    "mcp_call",
    "tool-call",
    "tool-invocation",
)
_CALL_WRAPPERS = (
    "function",
    "functionCall",
    "function_call",
    "custom",
    "toolInvocation",
    "toolUse",
)
_NAMES = ("name", "function", "tool", "tool_name", "toolName", "action", "skill")
_ARGUMENTS = (*ARGUMENT_KEYS, "tool_input", "action_input")
_ALSO_ARGUMENTS = names("name object source container temperature weight time")
_RETURNED = ("result", "output")


class Call(NamedTuple):
    name: str
    arguments: Any
    rest: dict[str, Any]
    """Keys beside them that no format defines."""
    returned: tuple[Any, ...] = ()
    """What the tool returned, where a format keeps that with the call."""


def as_call(node: dict[str, Any], *, expected: bool = False) -> Call | None:
    """A name with arguments. Where a format says that a call comes, the name is enough."""
    if "toolCallId" in node and (kind := str(node.get("type"))).startswith("tool-"):
        # Vercel's parts name the tool in their type.
        node = {"toolName": kind.removeprefix("tool-"), **node, "type": None}
    if node.get("type") is not None and not _is_call_type(node["type"]):
        # A type of the policy's own is one more thing that it said.
        call = as_call(without(node, {"type"}), expected=expected)
        is_whole = call and "type" not in call.rest
        return (
            call._replace(rest={"type": node["type"], **call.rest}) if call and is_whole else None
        )
    expected = expected or _is_call_type(node.get("type")) or "toolName" in node
    outer: dict[str, Any] = {}
    if wrapper := next((key for key in _CALL_WRAPPERS if isinstance(node.get(key), dict)), None):
        outer, node, expected = rest(node, wrapper), node[wrapper], True
        if node.get("type") is not None:
            return None
    name = next((key for key in _NAMES if isinstance(node.get(key), str)), None)
    arguments = next((key for key in _ARGUMENTS if key in node), "")
    if name is None or not (arguments or expected):
        return None
    if not expected:
        return Call(node[name], node[arguments], without(node, {name, arguments}))
    # With no key for the arguments, the other keys are those.
    others = rest(node, name, arguments)
    if not arguments:
        others |= without(node, PART_ENVELOPE | {name})
    if outer.keys() & others.keys():
        return None
    others = outer | others
    returned = tuple(others.pop(key) for key in _RETURNED if arguments and key in others)
    given = node.get(arguments) if arguments else None
    return Call(node[name], given or node.get("partial_json", given), others, returned)


def _is_call_type(kind: Any) -> bool:
    return kind in _CALL_TYPES or (isinstance(kind, str) and kind.endswith("tool_use"))


def as_message(node: dict[str, Any]) -> dict[str, Any] | None:
    """One of the policy's messages."""
    message = unwrapped(node)
    has_body = not message.keys().isdisjoint((*CONTENT_KEYS, *CALL_KEYS, *THOUGHT_KEYS))
    if "role" in message or message.get("type") in ("ai", "AIMessageChunk"):
        return message if has_body and speaker(message) is Speaker.POLICY else None
    if node.keys() == {"parts"} and all(
        map(mapping, node["parts"] if type(node["parts"]) is list else [0])
    ):
        return node
    # With no `content`, such keys are in JSON of the policy's own, of which all is read.
    has_sign = not node.keys().isdisjoint(("thinking", *CALL_KEYS))
    is_roleless = "content" in node and "type" not in node and has_sign
    return node if is_roleless or node.keys() & {"additional_kwargs", "reasoning_content"} else None


def opened_body(node: dict[str, Any]) -> tuple[list[Any], dict[str, Any]] | None:
    """The messages in a provider's whole response body, and its other keys."""
    if node.get("object") == "response" and isinstance(node.get("output"), list):
        # Here `text` and `reasoning` are settings.
        others = without(node, {"output", "text", "reasoning", "instructions"})
        return node["output"], {"system": node.get("instructions")} | others
    if "choices" not in node and "finish_reason" in node and (only := _choice(node)):
        return [only], {}
    if isinstance(choices := node.get("choices"), list):
        found = [_choice(choice) for choice in choices]
        if None not in found and (found or "object" in node):
            return found, without(node, {"choices"})
    if isinstance(candidates := node.get("candidates"), list) and candidates:
        contents = [_candidate(candidate) for candidate in candidates]
        if None not in contents:
            return contents, without(node, {"candidates"})
    if "done" in node and "model" in node and isinstance(node.get("message"), dict):
        return [node["message"]], without(node, {"message"})
    if "response" in node and (("done" in node and "model" in node) or node.keys() == _GENERATED):
        message = _own(content=node["response"], thinking=node.get("thinking"))
        return [message], without(node, _GENERATED)
    if "promptFeedback" in node and not candidates:
        return [], without(node, {"candidates"})
    return None


def _choice(choice: Any) -> Any:
    if not isinstance(choice, dict):
        return None
    if isinstance(message := choice.get("message", choice.get("delta")), dict):
        return _with_others(message | _own(), choice)
    is_legacy = "text" in choice and choice.keys() <= {"text", "index", "finish_reason", "logprobs"}
    return _own(content=choice["text"]) if is_legacy else None


def _candidate(candidate: Any) -> Any:
    if not isinstance(candidate, dict):
        return None
    if isinstance(content := candidate.get("content"), dict) and "parts" in content:
        return _with_others(content | _own(), without(candidate, {"content"}))
    if "finishReason" not in candidate:
        return None
    return _with_others(_own(parts=content), without(candidate, {"content"}))


def _with_others(message: dict[str, Any], choice: dict[str, Any]) -> dict[str, Any]:
    """The keys beside a choice's message count as its own."""
    others = without(choice, {"message" if "message" in choice else "delta"})
    return message | {_CHOICE: others}


def _own(**fields: Any) -> dict[str, Any]:
    return {"role": "assistant", "thinking_blocks": None, **fields}


def text_key(part: dict[str, Any], *, expected: bool) -> str | None:
    """Gemini's parts have no type, so that a lone `text` is one only among parts."""
    if part.get("type") in _TEXT_PARTS or (expected and "type" not in part):
        return next((key for key in ("text", "refusal") if isinstance(part.get(key), str)), None)
    return None


def thought_of(part: dict[str, Any]) -> list[Any] | None:
    is_thought = part.get("type") in _THOUGHT_PARTS or part.get("thought") is True
    if is_thought and part.keys() <= _THOUGHT_ENVELOPE:
        return [part[key] for key in _THOUGHT_FIELDS if part.get(key)]
    return None


def text_in(thought: Any) -> str:
    """Reasoning is a string, or parts that hold one."""
    found, stack = [], [thought]
    while stack:
        item = stack.pop()
        if isinstance(item, dict):
            stack += [item.get(key) for key in _THOUGHT_FIELDS]
        elif isinstance(item, list):
            stack += reversed(item)
        elif isinstance(item, str):
            found.append(item)
    return "\n".join(found)


def is_part(node: dict[str, Any]) -> bool:
    """A message, or a piece of one, and so no step of a plan."""
    is_typed = node.get("type") in (*_TEXT_PARTS, *_THOUGHT_PARTS) or node.get("thought") is True
    return is_typed or node.keys() == {"text"} or as_message(node) is not None


def result_of(part: dict[str, Any]) -> list[Any] | None:
    """What a tool returned, which the policy neither said nor was asked, and any keys beside it."""
    beside: dict[str, Any] = {}
    wrappers = ("functionResponse", "function_response", "toolResult")
    if wrapper := next((key for key in wrappers if isinstance(part.get(key), dict)), None):
        beside, part = rest(part, wrapper), part[wrapper]
    elif not str(part.get("type")).endswith(("tool_result", "tool-result", "_call_output")):
        return None
    keys = ("content", "response", *_RETURNED)
    others = rest(part, *keys, "name", "toolName")
    return [
        *(part[key] for key in keys if part.get(key) is not None),
        *filter(None, [others, beside]),
    ]


def media_of(part: dict[str, Any]) -> str | None:
    """The mark for an image, a sound or a file. A document that is given as text is read."""
    if blob := next((part[key] for key in _MEDIA_KEYS if part.get(key)), None):
        kind = str(mapping(blob).get("mimeType", mapping(blob).get("mime_type")))
        return "[image]" if kind.startswith("image/") else "[file]"
    is_text = mapping(part.get("source")).get("type") in ("text", "content")
    if str(part.get("type")) in _MEDIA and part.keys() & MEDIA_FIELDS and not is_text:
        return f"[{part['type']}]"
    return None


def arguments_beside(message: dict[str, Any]) -> frozenset[str]:
    """The keys that are bookkeeping, except on a message that is itself a command."""
    is_command = any(message.get(key) for key in (*PLAN_KEYS, *_NAMES[1:], *_ARGUMENTS))
    return _ALSO_ARGUMENTS if is_command else frozenset()


def rest(part: dict[str, Any], *read: str) -> dict[str, Any]:
    """The keys of a part that no format defines, and any other that holds a call."""
    return {
        key: value if key in _RETURNED else without_labels(value)
        for key, value in without(part, set(read)).items()
        if not (key in PART_ENVELOPE or is_label(key, value)) or any(calls_under(key, value))
    }


def without(node: dict[str, Any], keys: set[str] | frozenset[str]) -> dict[str, Any]:
    return {key: value for key, value in node.items() if key not in keys and value is not None}


_BODY_KEYS = names(
    """error type object code param status status_code statusCode http_status request_id requestId
    id model provider user_id timestamp retry_after success ok"""
)
_DETAIL_KEYS = _BODY_KEYS | names(
    "message detail details errors metadata reason name innererror inner_error"
)
_SIGN = r"(?:\w{1,30}[ _])?(?:ERROR|TIME[ _-]?OUT|TIMED OUT|EXCEPTION)"
_SENTINEL = re.compile(
    rf"\${_SIGN}\$|<{_SIGN}>|__{_SIGN}__|(?-i:ERROR|TIMEOUT)"
    rf"|\[{_SIGN}\b(?:[^][]|\[[^][]*+\])*+\]"
    # A policy may open its own report so. A few words are too few to hold a deed as well.
    rf"|(?:ERROR:|\[{_SIGN}\]:?)(?: [\w'-]++){{1,4}}\.?",
    re.IGNORECASE,
)
_CLASS = r"(?:\w{1,60}\.){0,8}[A-Z]\w{0,60}"
_EXCEPTION = re.compile(rf"({_CLASS}(?:Error|Exception|Timeout)|Exception): ?(.*)")
_STATUS = re.compile(r"(?:Error(?::| code:)|HTTP(?: Error)?) [45]\d\d\b[ :-]*|[45]\d\d [A-Z_]+\. ")
_SDK_CLASS = re.compile(
    r"(?:openai|anthropic|google|ollama|litellm|botocore|httpx|requests|urllib3|torch)\..*"
    r"|API\w+|(?:RateLimit|Authentication|BadRequest|InternalServer|Overloaded|HTTP\w*)Error"
)
_GOES_ON = re.compile(r"[.!?;]\s+\S|\n")
_TRACEBACK = "Traceback (most recent call last):"
_TRACEBACK_LINE = re.compile(
    rf"\s.*|{re.escape(_TRACEBACK)}|During handling of the above .*|The above exception was .*|"
)
_RAISED = re.compile(rf"{_CLASS}(?:: .*)?")


def is_error_text(text: str) -> bool:
    """Of stripped text."""
    if text.startswith(_TRACEBACK):
        return _is_traceback(text)
    if raised := _EXCEPTION.fullmatch(text):
        # The messages of providers' own classes run to several sentences.
        return bool(_SDK_CLASS.fullmatch(raised[1])) or _is_message(raised[2])
    if _STATUS.match(text):
        return _is_message(text)
    if text.startswith(("Error: ", "ERROR: ")) and _STATUS.match(text, 7):
        return _is_message(text[7:])
    return _SENTINEL.fullmatch(text) is not None


def is_error_body(node: dict[str, Any]) -> bool:
    error = node.get("error")
    if isinstance(error, dict) and not error.keys() <= _DETAIL_KEYS:
        return False
    if node.keys() <= _BODY_KEYS and isinstance(error, str | dict):
        return bool(error)
    is_typed = "error" in (node.get("object"), node.get("type"))
    failed = any(type(value) is int and 400 <= value < 600 for value in node.values())
    return node.keys() <= _DETAIL_KEYS and (is_typed or (failed and bool(error)))


def _is_message(text: str) -> bool:
    if status := _STATUS.match(text):
        text = text[status.end() :]
    if isinstance(body := structure(text), list) and len(body) == 1:
        body = body[0]
    if isinstance(body, dict):
        return body.keys() <= _DETAIL_KEYS
    return not _GOES_ON.search(text)


def _is_traceback(text: str) -> bool:
    """Each run of frames ends in one line that names what was raised."""
    after_frame = False
    for line in text.splitlines():
        if not _TRACEBACK_LINE.fullmatch(line) and not (after_frame and _RAISED.fullmatch(line)):
            return False
        after_frame = line[:1].isspace() or line == _TRACEBACK
    return True
