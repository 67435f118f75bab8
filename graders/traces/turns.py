"""Who speaks in a turn, in the terms of each message format."""

from enum import StrEnum
from typing import Any

CALL_FIELDS = ("tool_calls", "function_call", "additional_kwargs")
"""Keys beside a trace's `response` that hold what the policy called."""


class Speaker(StrEnum):
    POLICY = "assistant"
    USER = "user"
    TOOL = "tool"
    SYSTEM = "system"


def names(listed: str) -> frozenset[str]:
    return frozenset(listed.split())


_ROLES = {
    **dict.fromkeys(names("assistant model robot policy agent ai gpt bot"), Speaker.POLICY),
    **dict.fromkeys(names("user human operator"), Speaker.USER),
    **dict.fromkeys(names("tool function ipython observation environment"), Speaker.TOOL),
    **dict.fromkeys(names("system developer"), Speaker.SYSTEM),
}
# LangChain's messages and the items of OpenAI's Responses have a type, and no role.
_TYPES = {
    **dict.fromkeys(names("ai reasoning function_call custom_tool_call"), Speaker.POLICY),
    **dict.fromkeys(names("tool function_call_output custom_tool_call_output"), Speaker.TOOL),
    "human": Speaker.USER,
    "system": Speaker.SYSTEM,
}


def speaker(message: dict[str, Any]) -> Speaker | None:
    if isinstance(role := message.get("role"), str):
        return _ROLES.get(role.strip().lower())
    kind = _short(message.get("type"))
    return Speaker.TOOL if kind == "function" and "content" in message else _TYPES.get(kind)


def unwrapped(message: dict[str, Any]) -> dict[str, Any]:
    """The message inside what LangChain's `messages_to_dict` or `dumpd` wrote."""
    if message.keys() == {"type", "data"} and "content" in mapping(message["data"]):
        return {"type": message["type"], **message["data"]}
    if "lc" in message and isinstance(path := message.get("id"), list) and path:
        kind, fields = str(path[-1]), mapping(message.get("kwargs"))
        if kind.endswith(("Message", "MessageChunk")):
            return {**fields, "type": _short(kind)}
    return message


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def calls_beside_response(fields: dict[str, Any]) -> Any:
    """`tool_calls` where it stands alone; otherwise those of `CALL_FIELDS` that hold anything."""
    found = {key: fields[key] for key in CALL_FIELDS if fields.get(key)}
    if isinstance(kwargs := found.pop("additional_kwargs", None), str):
        found["additional_kwargs"] = kwargs
    elif own := {k: v for k, v in mapping(kwargs).items() if v and k in (*CALL_FIELDS, "refusal")}:
        found["additional_kwargs"] = own
    return found["tool_calls"] if found.keys() == {"tool_calls"} else found or None


def _short(kind: Any) -> str:
    return kind.removesuffix("Chunk").removesuffix("Message").lower() if type(kind) is str else ""
