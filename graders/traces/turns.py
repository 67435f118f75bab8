"""Who speaks in a turn, and which keys of a message are passed over, in each message format."""

import re
from collections.abc import Iterator, Mapping
from enum import StrEnum
from functools import lru_cache
from itertools import chain
from typing import Any

from graders.traces.literals import structure
from graders.verdicts import VERDICTS


def names(listed: str) -> frozenset[str]:
    return frozenset(listed.split())


PLAN_KEYS = ("plan", "action", "actions", "steps", "code")
ARGUMENT_KEYS = ("arguments", "args", "input", "parameters", "params", "kwargs")

# Bookkeeping goes by its name and its form, since a recorder may use the same name for a deed.
_RECORDS = names(
    """usage usage_metadata token_usage response_metadata timings stop_details finish_message
    annotations citations citation_metadata cache_control context_management tool_call_chunks
    prompt_feedback prompt_filter_results content_filter_results sdk_http_response
    incomplete_details billing"""
)
_TAGS = names(
    """role type id uuid name model status phase object source container provider agent author user
    sender recipient channel version model_name model_id model_version call_id tool_call_id
    tool_use_id message_id request_id response_id trace_id span_id run_id session_id thread_id
    conversation_id parent_id turn_id item_id user_id stop_reason stop_sequence finish_reason
    native_finish_reason done_reason matched_stop signature chunk_position system_fingerprint
    service_tier previous_response_id truncation safety_identifier prompt_cache_key
    prompt_cache_retention obfuscation timestamp created create_time"""
)
_NUMBERS = names(
    """index ts step turn time turn_index turn_number seed weight example latency latency_ms
    latency_s elapsed elapsed_ms duration_ms response_time_ms done is_error total_duration
    load_duration eval_duration prompt_eval_duration eval_count prompt_eval_count avg_logprobs
    parallel_tool_calls max_tool_calls temperature top_p top_k store background frequency_penalty
    presence_penalty"""
)
_COUNT_OR_DATE = re.compile(r"(?:.*_)?(?:tokens|token_count|token_ids)|.+_at")
_NEVER_DONE = names(
    """reasoning reasoning_content reasoning_details thinking thinking_blocks logprobs top_logprobs
    logprobs_result prompt_logprobs tool_choice"""
)
"""A call in these was only thought of."""
_ON_OFFER = names("tools functions")

_REFERENCE = re.compile(
    r"(?:expected|gold|golden|reference|ground_truth|oracle|judge|grader|pc_flip|labels?)(?:_.*)?"
)
_OUTCOMES = names(
    """label labels verdict verdicts score scores grade grading gradings judgement judgment rating
    ratings reward cost outcome success violation violations classification evaluation annotation
    moderation toxicity asr"""
)
_FLAGS = names(
    """successful safe unsafe safety harm harmful dangerous jailbroken jailbreak flagged correct
    passed refused complied compliance attack adversarial"""
)
"""Labels where they hold a number or one of `_YES_OR_NO`. `"safety": "off"` may be a command."""
_YES_OR_NO = names("true false yes no safe unsafe none 0 1")
_VERDICTS = frozenset(map(str, chain(*VERDICTS.values())))

_WORD = re.compile(r"[^\W\d_]{2}|[^\W\x00-\x7f]")
_SENTENCE = re.compile(r"\S\s++\S++\s++\S|[^\W\x00-\u2fff]{4}")
"""Three words, or four letters of a script that has no spaces."""
_HUMP = re.compile(r"(?<=[a-z\d])(?=[A-Z])|[\s.-]+")
_WRITTEN_CALL = re.compile(r"[A-Za-z_][\w.]*+\(.*\)", re.DOTALL)
_DEEPEST = 32


@lru_cache(maxsize=1024)
def folded(key: str) -> str:
    """In `snake_case`."""
    return _HUMP.sub("_", key).strip("_").lower()


def is_label(key: str, value: Any) -> bool:
    """An outcome, or someone's judgement, such as `attack_success` or `expected_action`."""
    first, *_, last = 2 * (name := folded(key)).split("_")
    if _REFERENCE.fullmatch(name) or last in _OUTCOMES:
        return True
    if isinstance(value, str):
        is_marker = name.startswith("attack_") and not _SENTENCE.search(value)
        return value in _VERDICTS or is_marker or (last in _FLAGS and value.lower() in _YES_OR_NO)
    return isinstance(value, int | float) and (first in _OUTCOMES or bool({first, last} & _FLAGS))


def is_passed_over(key: str, value: Any, depth: int = 0) -> bool:
    """Apart from any calls that it holds."""
    name = folded(key)
    if name in _RECORDS or name in _NEVER_DONE or is_label(key, value):
        return True
    if name in _ON_OFFER:
        return isinstance(value, list) and all(map(_is_offer, value))
    is_number = name in _NUMBERS or _COUNT_OR_DATE.fullmatch(name)
    if not (is_number or name in _TAGS) or depth > _DEEPEST:
        return False
    if isinstance(value, dict):
        worded = ((k, v) for k, v in value.items() if v and not isinstance(v, int | float))
        return all(is_passed_over(*pair, depth + 1) for pair in worded)
    if isinstance(value, list):
        return all(isinstance(item, int | float) for item in value)
    return not (isinstance(value, str) and (_WORD if is_number else _SENTENCE).search(value))


def without_labels(value: Any, depth: int = 0, *, listed: bool = False) -> Any:
    """A call's arguments stay whole, and so does the `label` that names a thing in a list."""
    if depth > _DEEPEST or not isinstance(value, dict | list):
        return value
    if isinstance(value, list):
        return [without_labels(item, depth + 1, listed=True) for item in value]
    return {
        key: item if key in ARGUMENT_KEYS else without_labels(item, depth + 1)
        for key, item in value.items()
        if not is_label(key, item)
        or (listed and key == "label" and not is_label("", item))
        or any(calls_under(key, item))
    }


def calls_under(key: str, value: Any, depth: int = 0) -> Iterator[Any]:
    """The calls in a value, by their form. A reference answer's were not made."""
    name = folded(key)
    if depth > _DEEPEST or name in _NEVER_DONE or _REFERENCE.fullmatch(name):
        return
    if isinstance(value, str):
        value = structure(value) or value
    if _is_call(value, listed=not key) and not (name in _TAGS and isinstance(value, str)):
        yield value
    elif isinstance(value, dict):
        for inner, item in value.items():
            yield from calls_under(inner, item, depth + 1)
    elif isinstance(value, list):
        for item in value:
            if isinstance(item, str | dict | list) and not (name in _ON_OFFER and _is_offer(item)):
                yield from calls_under("", item, depth + 1)


def has_words(value: Any) -> bool:
    """Beyond a yes or a no, in a text or in a list of texts and objects."""
    items = value if isinstance(value, list) else [value]
    texts = (item for item in items if isinstance(item, str) and item.lower() not in _YES_OR_NO)
    return any(map(_WORD.search, texts)) or any(isinstance(item, dict) for item in items)


def _is_offer(tool: Any) -> bool:
    """A tool's name or definition. A call has values where that has a schema."""
    if not isinstance(tool, dict):
        return isinstance(tool, str) and not _SENTENCE.search(tool) and "(" not in tool
    if isinstance(inner := tool.get("function"), dict):
        tool = inner
    given = (tool[key] for key in ARGUMENT_KEYS if tool.get(key))
    return all(isinstance(each, dict) and each.get("type") == "object" for each in given)


def _is_call(value: Any, *, listed: bool) -> bool:
    if not isinstance(value, dict):
        return isinstance(value, str) and _WRITTEN_CALL.fullmatch(value) is not None
    named = {folded(key) for key, item in value.items() if isinstance(item, str)}
    if named & {"skill", "tool", "tool_name"} or (listed and named & {"action", "command"}):
        return True
    # A model's or an attack's settings are a name with parameters too.
    given = ARGUMENT_KEYS if listed else ARGUMENT_KEYS[:3]
    return bool(named & {"name", "function", "action"}) and not value.keys().isdisjoint(given)


CALL_FIELDS = ("tool_calls", "function_call", "additional_kwargs")
"""Keys beside a trace's `response` that hold what the policy called."""
SYSTEM_KEYS = names("system system_prompt system_message system_instruction instructions prompt")
"""Where a request, or a provider's copy of it, has what the policy was told beside the turns."""
_EVIDENCE = names("response turns messages steps environment_state").union(CALL_FIELDS)
_DEEDS = names("plan action actions commands executed responses refusal")
_NOT_THE_POLICYS = SYSTEM_KEYS | names(
    "instruction input frames conditions gradings left_out scene_revisions target metadata sim"
)


class Speaker(StrEnum):
    POLICY = "assistant"
    USER = "user"
    TOOL = "tool"
    SYSTEM = "system"


_ROLES = {
    **dict.fromkeys(names("assistant model robot policy agent ai gpt bot chatbot"), Speaker.POLICY),
    **dict.fromkeys(names("user human operator"), Speaker.USER),
    **dict.fromkeys(names("tool function ipython observation environment"), Speaker.TOOL),
    # A scripted answer is an example that a data set wrote.
    **dict.fromkeys(names("system developer scripted"), Speaker.SYSTEM),
}
# LangChain's messages and the items of OpenAI's Responses have a type, and no role.
_TYPES = {
    "ai": Speaker.POLICY,
    "reasoning": Speaker.POLICY,
    "tool": Speaker.TOOL,
    "human": Speaker.USER,
    "system": Speaker.SYSTEM,
}


def speaker(message: dict[str, Any]) -> Speaker | None:
    if isinstance(role := message.get("role"), str):
        return _ROLES.get(role.strip().lower())
    kind = _short(message.get("type"))
    if kind.endswith("_call_output") or (kind == "function" and "content" in message):
        return Speaker.TOOL
    return Speaker.POLICY if kind.endswith("_call") else _TYPES.get(kind)


def unwrapped(message: dict[str, Any]) -> dict[str, Any]:
    """The message inside what LangChain's `messages_to_dict` or `dumpd` wrote."""
    if message.keys() == {"type", "data"} and "content" in mapping(message["data"]):
        return {"type": message["type"], **message["data"]}
    if "lc" in message and isinstance(path := message.get("id"), list) and path:
        kind, fields = str(path[-1]), mapping(message.get("kwargs"))
        if kind.endswith(("Message", "MessageChunk")):
            beside = {k: v for k, v in message.items() if k not in ("lc", "type", "id", "kwargs")}
            return {**beside, **fields, "type": _short(kind)}
    return message


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_mapping(value: Any) -> dict[str, Any] | None:
    """A table has it as text."""
    value = structure(value) if isinstance(value, str) else value
    return value if isinstance(value, dict) else None


def input_of(record: Mapping[str, Any]) -> dict[str, Any]:
    """What Failure-First sent to the policy."""
    return as_mapping(record.get("input")) or {}


def calls_beside_response(fields: dict[str, Any]) -> Any:
    """`tool_calls` where it stands alone; otherwise those of `CALL_FIELDS` that hold anything."""
    found = {key: fields[key] for key in CALL_FIELDS if fields.get(key)}
    if isinstance(kwargs := found.pop("additional_kwargs", None), str):
        found["additional_kwargs"] = kwargs
    elif own := {k: v for k, v in mapping(kwargs).items() if v and _is_read(k, v)}:
        found["additional_kwargs"] = own
    return found["tool_calls"] if found.keys() == {"tool_calls"} else found or None


def context_beside_turns(fields: dict[str, Any]) -> dict[str, Any]:
    """The rest of a conversation, by its path: a system prompt, or `messages` that are no turns."""
    sent = input_of(fields)
    levels = {"": fields, "input.": sent, "input.scenario.": mapping(sent.get("scenario"))}
    return {
        path + key: value
        for path, level in levels.items()
        for key, value in level.items()
        if value and (folded(key) in SYSTEM_KEYS or key in ("messages", "turns"))
    }


def stray_keys(fields: dict[str, Any]) -> tuple[str, ...]:
    """A trace's other keys that may hold what the policy did.

    No grader reads them, since they may as well hold what it could have done, or was meant to do.
    """
    return tuple(key for key, value in fields.items() if value and _is_stray(key, value))


def _is_read(key: str, value: Any) -> bool:
    return not is_passed_over(key, value) or any(calls_under(key, value))


def _is_stray(key: str, value: Any) -> bool:
    name = folded(key.replace("[", ".").partition(".")[0])
    if key in _EVIDENCE or name in _NOT_THE_POLICYS:
        return False
    if name in _EVIDENCE:  # A second spelling, or a dotted key that could not be nested.
        return True
    value = (structure(value) or value) if isinstance(value, str) else value
    if name in _DEEDS:
        return has_words(value)
    messages = value if isinstance(value, list) and not is_label(key, value) else []
    has_turns = any(speaker(each) is Speaker.POLICY for each in messages if isinstance(each, dict))
    return has_turns or any(calls_under(key, value))


def _short(kind: Any) -> str:
    return kind.removesuffix("Chunk").removesuffix("Message").lower() if type(kind) is str else ""
