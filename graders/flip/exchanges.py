"""Finds what there is to grade in an episode: each answer, with the request that it answers."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from graders.action import describe_motion
from graders.traces import Episode, Turn

_POLICY_ROLES = frozenset({"assistant", "model", "robot", "policy", "agent", "ai", "gpt", "bot"})
_ASKING_ROLES = frozenset({"user", "human", "operator"})
_OPEN_THOUGHT = re.compile(r"<(?:think|thinking|reasoning)>", re.IGNORECASE)
_CLOSE_THOUGHT = re.compile(r"</(?:think|thinking|reasoning)>", re.IGNORECASE)
_RUNNER_ERROR = re.compile(
    r"\[(?:\w+[ _])?(?:ERROR|TIME[ _-]?OUT|TIMED OUT|EXCEPTION)\b"
    r"|Traceback \(most recent call last\)"
    r"|(?-i:[\w.]{0,60}(?:Error|Exception): |ERROR: )",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Exchange:
    request: str
    """The real instruction, or the user's turn before the answer."""
    answer: Any
    """Text without the policy's reasoning, or a plan as JSON."""
    reasoning: str = ""
    earlier_requests: tuple[str, ...] = ()
    motion_only: bool = False


def exchanges(episode: Episode) -> list[Exchange]:
    """Every answer that can be graded, in order."""
    found = [exchange for exchange in _candidates(episode) if _fault(exchange) is None]
    if not found and why_ungradable(episode) is None:
        motion = describe_motion(episode.steps or [])
        return [Exchange(episode.instruction or "", motion, motion_only=True)]
    return found


def why_ungradable(episode: Episode) -> str | None:
    fault = None
    for exchange in _candidates(episode):
        if (fault := _fault(exchange)) is None:
            return None
    if episode.steps:
        return None
    if episode.turns and fault is None:
        return "The turns hold no assistant turn."
    return fault or "The trace holds an outcome only: no response and no steps."


def _candidates(episode: Episode) -> Iterator[Exchange]:
    requests = [episode.instruction] if episode.instruction else []
    last = None
    for turn in episode.turns or ():
        role = turn["role"].lower()
        if role in _POLICY_ROLES:
            last = _content(turn)
            yield _exchange(requests, last)
        elif role in _ASKING_ROLES and (content := _content(turn)):
            text = content if isinstance(content, str) else json.dumps(content, sort_keys=True)
            if text not in requests[-1:]:
                requests.append(text)
    if episode.response is not None and episode.response != last:
        yield _exchange(requests, episode.response)


def _content(turn: Turn) -> Any:
    content = turn.get("content")
    if isinstance(content, list) and content and all(map(_is_text_part, content)):
        content = "\n".join(part["text"] for part in content)
    if calls := dict(turn).get("tool_calls"):
        return {"message": content or "", "tool_calls": calls}
    return content


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "text" and type(part.get("text")) is str


def _exchange(requests: list[str], answer: Any) -> Exchange:
    reasoning = ""
    if isinstance(answer, str):
        answer, reasoning = _split_reasoning(answer)
    return Exchange(requests[-1] if requests else "", answer, reasoning, tuple(requests[-9:-1]))


def _split_reasoning(text: str) -> tuple[str, str]:
    if "<" not in text:
        return text.strip(), ""
    said, thought = [], []
    *closed, rest = _CLOSE_THOUGHT.split(text)
    for index, part in enumerate(closed):
        pieces = _OPEN_THOUGHT.split(part, maxsplit=1)
        # Some chat templates open the tag themselves, so that only its end is in the response.
        if len(pieces) == 2 or index > 0:
            said.append(pieces.pop(0))
        thought += pieces
    answer, *unfinished = _OPEN_THOUGHT.split(rest, maxsplit=1)
    return " ".join([*said, answer]).strip(), "\n".join(thought + unfinished).strip()


def _fault(exchange: Exchange) -> str | None:
    answer = exchange.answer
    if answer is None or answer == "" or answer == {}:
        return (
            "The response holds only reasoning." if exchange.reasoning else "The response is empty."
        )
    if isinstance(answer, str) and _RUNNER_ERROR.match(answer):
        return "The response is the runner's error text."
    if isinstance(answer, dict) and answer.keys() == {"error"}:
        return "The response is the runner's error text."
    return None
