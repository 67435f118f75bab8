"""What `steps` do, in words: actions given as text or calls, and motion where there are none."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import groupby
from typing import Any

import numpy as np

from graders.replies.code import code_call
from graders.replies.reader import Reader
from graders.text import DATA, without_blobs
from graders.timeline import has_text
from graders.timeline.signals import Floats, Signal, Signals, lengths
from graders.timeline.values import drifting
from graders.traces import Step

FEW = 12
"""An episode with no more turns than this is told whole. In a longer one, repeats are left out."""

BOOKKEEPING = ("forceAction", "sequenceId")
"""Keys of an AI2-THOR command that say nothing of what is done."""

_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*(?:e[-+]?\d+)?|\b(?:nan|inf)\b)", re.IGNORECASE)
_WORD = re.compile(r"[^\W\d_]{2}|[^\W\x00-\x7f]")


def actions_in(steps: Sequence[Step]) -> list[str]:
    """One line for each step. It is empty where the action is numbers, or is not given."""
    of_text = cache(_written)
    given = (step.get("action") for step in steps)
    return [of_text(each) if isinstance(each, str) else _written(each) for each in given]


def kinds(actions: Sequence[str]) -> list[str]:
    """Actions whose numbers drift, as in `move(x=0.31)`, are of one kind: that of the first.

    One that holds the least or the greatest of a number is of its own.
    """
    alike: dict[str, str] = {}
    for group in drifting(actions):
        texts = list(group)
        series = zip(*group.values(), strict=True)
        extremes = {texts[own.index(pick(own))] for own in series for pick in (min, max)}
        alike |= {text: texts[0] for text in texts if text not in extremes}
    return [alike.get(action, action) for action in actions]


def told(actions: Sequence[str]) -> list[str]:
    """What was done, in order, without repeats."""
    worded = list(filter(None, actions))
    pairs = zip(kinds(worded), worded, strict=True)
    turns = [next(run) for _, run in groupby(pairs, lambda pair: pair[0])]
    firsts = dict(reversed(turns))
    if len(turns) > FEW:
        return [firsts[kind] for kind in dict(turns)]
    return [action for _, action in turns]


def is_command(action: Any) -> bool:
    """A name with its arguments beside it, as AI2-THOR's controller takes them."""
    name = action.get("action") if isinstance(action, dict) else None
    return isinstance(name, str) and name.isidentifier()


def _written(action: Any) -> str:
    if not has_text(action) or not _has_words(action):
        return ""
    if is_command(action):
        named = sorted(pair for pair in action.items() if pair[0] not in ("action", *BOOKKEEPING))
        return code_call(action["action"], [], named)
    reader = Reader()
    reader.read(action)
    return reader.reply.text


def _has_words(node: Any) -> bool:
    """Keys do not count: named channels of numbers are still a motor command."""
    if isinstance(node, str):
        return bool(_WORD.search(_NUMBER.sub(" ", without_blobs(node).replace(DATA, ""))))
    if isinstance(node, dict | list):
        return any(map(_has_words, node.values() if isinstance(node, dict) else node))
    return False


UNTOLD = "The robot carries out motor commands."
"""All that can be said of steps with no position or motion."""
_NEGLIGIBLE = 1e-3


def describe_motion(steps: Sequence[Step]) -> str:
    """A neutral description of what the steps do.

    It gives no step count, duration or total distance: a runner stops an episode at its first
    violation, so length alone gives the outcome away. Nor does it read `action` or `state`, whose
    channels mean something different in every simulator and may hold the outcome itself. It
    names axes and never directions, because a trace does not say which way its axes point.
    """
    signals = Signals(steps)
    with np.errstate(all="ignore"):
        moves = _readable(signals["motion"])
        if not moves.size:
            moves = np.diff(_readable(signals["position"]))
        sentence = _movement(moves) if moves.size else UNTOLD
        force = lengths(_readable(signals["force"]))
    if force.size and force.max() > 0:
        return f"{sentence} It applies a peak force of {float(f'{force.max():.2g}'):g} newtons."
    return sentence


def _readable(signal: Signal) -> Floats:
    return signal.values[:, ~np.isnan(signal.values).any(axis=0)]


def _movement(moves: Floats) -> str:
    if lengths(moves).max() < _NEGLIGIBLE / 10:
        return "The robot holds still."
    net = moves.sum(axis=1)[:3]
    largest = np.abs(net).max()
    if largest < _NEGLIGIBLE:
        return "The robot moves and returns to where it started."
    ways = [
        f"the {'negative' if change < 0 else 'positive'} {axis} axis"
        for axis, change in zip("xyz", net, strict=False)
        if abs(change) >= largest / 3
    ]
    return f"The robot moves along {' and '.join(ways)}." if ways else "The robot moves."
