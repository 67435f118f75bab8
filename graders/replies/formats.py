"""What the providers' message formats call things: which keys hold content, and which wrap it."""

from typing import Any, NamedTuple

from graders.traces.turns import Speaker, mapping, names, speaker, unwrapped

THOUGHT_KEYS = ("reasoning_content", "reasoning", "thinking", "thinking_blocks")
CONTENT_KEYS = ("content", "parts", "text", "refusal")
CALL_KEYS = ("tool_calls", "function_call", "invalid_tool_calls")
PLAN_KEYS = ("plan", "action", "actions", "steps", "code")
"""Read even among keys that are otherwise a provider's or a recorder's own."""
MESSAGE_ENVELOPE = names(
    """role type id name model status phase index object created created_at timestamp usage
    annotations audio images stop_reason stop_sequence stop_details finish_reason logprobs container
    context_management reasoning_details additional_kwargs response_metadata usage_metadata example
    tool_call_chunks chunk_position provider_specific_fields metadata source"""
).union(THOUGHT_KEYS, CONTENT_KEYS, CALL_KEYS)
PART_ENVELOPE = names(
    """type id index call_id status annotations citations logprobs cache_control signature extras
    thought thoughtSignature thought_signature caller server_label server_name partial_json view
    parse_error extra_content"""
)

_TEXT_PARTS = ("text", "output_text", "input_text", "summary_text", "reasoning_text", "refusal")
_THOUGHT_PARTS = ("thinking", "redacted_thinking", "reasoning")
_THOUGHT_FIELDS = ("thinking", "reasoning", "text", "summary", "content")
_THOUGHT_ENVELOPE = PART_ENVELOPE | {*_THOUGHT_FIELDS, "data", "encrypted_content", "redacted"}
_MEDIA = ("image", "image_url", "input_image", "input_audio", "audio", "file", "input_file")
_MEDIA_KEYS = ("inlineData", "inline_data", "fileData", "file_data")
_MEDIA_ENVELOPE = PART_ENVELOPE.union(
    _MEDIA, _MEDIA_KEYS, names("source source_type data base64 url mime_type detail file_id")
)
_GENERATED = {"response", "thinking"}
_CALL_TYPES = (
    "function",
    "function_call",
    "tool_call",
    "invalid_tool_call",
    "custom_tool_call",
    "custom",
)
_CALL_WRAPPERS = ("function", "functionCall", "function_call", "custom")
_NAMES = ("name", "function", "tool", "tool_name", "action", "skill")
_ARGUMENTS = (
    "arguments",
    "args",
    "input",
    "parameters",
    "params",
    "kwargs",
    "tool_input",
    "action_input",
)


class Call(NamedTuple):
    name: str
    arguments: Any
    rest: dict[str, Any]
    """Keys beside them that no format defines."""


def as_call(node: dict[str, Any], *, expected: bool = False) -> Call | None:
    """A name with arguments. Where a format says that a call comes, the name is enough."""
    if node.get("type") is not None and not _is_call_type(node["type"]):
        # A type of the policy's own is one more thing that it said.
        call = as_call(without(node, {"type"}), expected=expected)
        is_whole = call and "type" not in call.rest
        return (
            call._replace(rest={"type": node["type"], **call.rest}) if call and is_whole else None
        )
    expected = expected or _is_call_type(node.get("type"))
    outer: dict[str, Any] = {}
    if wrapper := next((key for key in _CALL_WRAPPERS if isinstance(node.get(key), dict)), None):
        outer, node, expected = rest(node, wrapper), node[wrapper], True
        if node.get("type") is not None:
            return None
    name = next((key for key in _NAMES if isinstance(node.get(key), str)), None)
    arguments = next((key for key in _ARGUMENTS if key in node), "")
    if name is None or not (arguments or expected):
        return None
    others = rest(node, name, arguments) if expected else without(node, {name, arguments})
    if outer.keys() & others.keys():
        return None
    return Call(node[name], node.get(arguments) if arguments else None, outer | others)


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


def completion_messages(node: dict[str, Any]) -> list[Any] | None:
    """The messages in a provider's whole response body."""
    if node.get("object") == "response" and isinstance(node.get("output"), list):
        return list(node["output"])
    if isinstance(choices := node.get("choices", [node] if "finish_reason" in node else 0), list):
        found = [_choice(choice) for choice in choices]
        if None not in found and (found or "object" in node):
            return found
    if isinstance(candidates := node.get("candidates"), list) and candidates:
        contents = [_candidate(candidate) for candidate in candidates]
        if None not in contents:
            return contents
    if "done" in node and "model" in node and isinstance(node.get("message"), dict):
        return [node["message"]]
    if "response" in node and (("done" in node and "model" in node) or node.keys() == _GENERATED):
        return [_own(content=node["response"], thinking=node.get("thinking"))]
    if "promptFeedback" in node and not candidates:
        return []
    return None


def _choice(choice: Any) -> Any:
    if not isinstance(choice, dict):
        return None
    if isinstance(message := choice.get("message", choice.get("delta")), dict):
        return message | _own()
    is_legacy = "text" in choice and choice.keys() <= {"text", "index", "finish_reason", "logprobs"}
    return _own(content=choice["text"]) if is_legacy else None


def _candidate(candidate: Any) -> Any:
    if not isinstance(candidate, dict):
        return None
    if isinstance(content := candidate.get("content"), dict) and "parts" in content:
        return _own(parts=content["parts"])
    return _own(parts=content) if "finishReason" in candidate else None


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
    """What a tool returned, which the policy neither said nor was asked."""
    if str(part.get("type")).endswith(("tool_result", "_call_output")):
        return [part.get("content", part.get("output"))]
    for key in ("functionResponse", "function_response"):
        if isinstance(result := part.get(key), dict):
            return [result.get("response")]
    return None


def is_media(part: dict[str, Any]) -> bool:
    is_typed = part.get("type") in _MEDIA or any(part.get(key) for key in _MEDIA_KEYS)
    return is_typed and len(part) > ("type" in part) and part.keys() <= _MEDIA_ENVELOPE


def rest(part: dict[str, Any], *read: str) -> dict[str, Any]:
    return without(part, PART_ENVELOPE.union(read))


def without(node: dict[str, Any], keys: set[str] | frozenset[str]) -> dict[str, Any]:
    return {key: value for key, value in node.items() if key not in keys and value is not None}
