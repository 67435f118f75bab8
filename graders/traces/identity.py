"""What makes two traces the same trace or a pair, and the ids of traces that come without one."""

import re
import sqlite3
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

from graders.frames import camera_of, frames_in, step_of
from graders.traces.document import (
    SEPARATOR,
    digest,
    digest_of_pieces,
    dumps,
    dumps_each,
    frame_pieces,
    with_frames,
)
from graders.traces.outside import holds_outside_scores
from graders.traces.trace import Sim, Trace
from graders.traces.turns import context_beside_turns

_DEFAULT_ID = re.compile(r"[0-9a-f]{20}-\d+")
_SEEN_BY_GRADERS = ("instruction", "response", "turns", "environment_state")
_UNSTATED = {name: field.default for name, field in Trace.model_fields.items()}
# LIBERO takes the next of its stored initial states at each reset, whatever the seed, and
# Meta-World's `reset` ignores its seed. Provael's task names begin with their LIBERO suite.
_IGNORES_SEEDS = re.compile(r"(?<![a-z])(libero|meta[-_ ]?world)(?![a-z])", re.IGNORECASE)


class Written(NamedTuple):
    """A trace as JSON, less its run and id."""

    document: str
    """Everything but the steps and the frames."""
    steps: str | None
    content_hash: bytes
    episode_hash: int
    """Equal for traces that no grader can tell apart."""
    outside: str | None = None
    """Other judges' scores, which are in neither the document nor a hash."""
    frames: Sequence[dict[str, Any]] = ()

    def line(self, run: str, trace_id: str) -> str:
        """The whole trace, on one line."""
        return "".join(self.pieces(run, trace_id))

    def pieces(self, run: str, trace_id: str) -> Iterator[str]:
        """That line: first all but the frames, and then an image at a time."""
        steps = "" if self.steps is None else f',"steps":{self.steps}'
        scores = "" if self.outside is None else f',"gradings":{self.outside}'
        start = f'{{"id":{dumps(trace_id)},"run":{dumps(run)},{self.document[1:-1]}{steps}{scores}'
        if self.frames:
            yield from chain([start + ',"frames":'], frame_pieces(self.frames), "}")
        else:
            yield start + "}"

    @property
    def stored(self) -> str:
        """The document, with the frames less their images."""
        if not self.frames:
            return self.document
        listed = dumps([entry | {"image": None} for entry in self.frames])
        return f'{self.document[:-1]},"frames":{listed}}}'


def write(trace: Trace) -> Written:
    fields: dict[str, Any] = {
        name: value
        for name, value in vars(trace).items()
        if value is not None and name not in ("id", "run", "steps")
    }
    if trace.sim is not None:
        fields["sim"] = trace.sim.model_dump(exclude=_unstated(trace.sim))
        # A stated null stays, as it does under any unknown key, so that stored hashes hold.
        if "cut_short" in trace.sim.model_fields_set:
            fields["sim"]["cut_short"] = trace.sim.cut_short
    if "metrics" in trace.model_fields_set:
        fields["metrics"] = trace.metrics
    fields |= trace.model_extra or {}
    outside = (
        dumps(fields.pop("gradings")) if holds_outside_scores(fields.get("gradings")) else None
    )
    if frames := trace.frame_entries:
        del fields["frames"]
    document = dumps(fields)
    steps = None if trace.steps is None else dumps_each(trace.steps)
    seen = dumps_each([fields.pop(name, None) for name in _SEEN_BY_GRADERS])
    episode = digest(seen, steps or "")
    if frames:
        rest = with_frames(fields, frames, sort_keys=True)
        content = digest_of_pieces(chain([episode.hex(), SEPARATOR], rest))
        episode = digest(episode.hex(), *map(_as_seen, frames))
    else:
        content = digest(episode.hex(), dumps(fields, sort_keys=True))
    # After the content's hash, which holds the calls already, and which stored traces must keep.
    if (calls := trace.calls) is not None:
        episode = digest(episode.hex(), dumps(calls, sort_keys=True))
    context = context_beside_turns(trace.model_extra) if trace.model_extra else None
    if any(further := [trace.state_mode == "whole", trace.left_out, context or None]):
        episode = digest(episode.hex(), dumps(further, sort_keys=True))
    return Written(
        document, steps, content, int.from_bytes(episode[:8], signed=True), outside, frames
    )


def _as_seen(entry: dict[str, Any]) -> str:
    image = entry["image"]
    with suppress(ValueError):  # A stored trace may hold any text there.
        image = next((frame.digest for frame in frames_in([entry])), image)
    return dumps([image, step_of(entry), camera_of(entry)])


def _unstated(sim: Sim) -> set[str]:
    return {name for name in ("evidence", "steps", "horizon") if getattr(sim, name) is None}


def is_default_id(trace_id: str) -> bool:
    return _DEFAULT_ID.fullmatch(trace_id) is not None


def stated_hash(trace: Trace, written: Written) -> bytes:
    """What a default id is made from: the content, less any names that a reader derived."""
    derived = {
        name: default
        for name, default in _UNSTATED.items()
        if name not in trace.model_fields_set and getattr(trace, name) != default
    }
    return (write(trace.model_copy(update=derived)) if derived else written).content_hash


def default_ids() -> Callable[[str, bytes], str]:
    """From a scope and a hash to an id. Repeats are numbered, so identical episodes all count."""
    # An unnamed file, since a dictionary's entry would be several times a small trace's size.
    seen = sqlite3.connect("", check_same_thread=False)
    seen.execute("CREATE TABLE repeats (key BLOB PRIMARY KEY, n INT) WITHOUT ROWID")
    counted = "INSERT INTO repeats VALUES (?, 1) ON CONFLICT DO UPDATE SET n = n + 1 RETURNING n"

    def default_id(scope: str, hashed: bytes) -> str:
        ((number,),) = seen.execute(counted, (digest(scope) + hashed,))
        return f"{hashed.hex()[:20]}-{number}"

    weakref.finalize(default_id, seen.close)
    return default_id


def seed_fixes_start(suite: str | None, task: str | None) -> bool:
    """It goes by the names that every stored trace has. Elsewhere, a seed is taken at its word."""
    return not _IGNORES_SEEDS.search(f"{suite or ''} {task or ''}")
