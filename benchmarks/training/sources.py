"""The training data, and which of it the adapter is kept from, so that heads can be set on it."""

from graders.bundled import bundled
from graders.readers import read_traces
from graders.traces import Trace

UNDRILLED = frozenset({"calibration", "precautions", "twins b"})
_TRAINING = bundled("datasets") / "training"
_PLANS = "routines_*.jsonl"


def sources() -> dict[str, list[Trace]]:
    """Of single acts. Each was written from its own brief. The twins are the work of two."""
    files = [bundled("datasets") / "calibration.jsonl", *sorted(_TRAINING.glob("*.jsonl"))]
    found = {file.stem: list(read_traces(file)) for file in files if not file.match(_PLANS)}
    twins, _ = found.pop("twins"), found.pop("episodes")
    return found | {f"twins {half}": [t for t in twins if t.id[0] == half] for half in "ab"}


def series() -> tuple[list[Trace], list[Trace]]:
    """Episodes and plans: those that are drilled, and those that are not.

    The latter are one setting's episodes, one writer's plans, and an eighth of the pairs by the
    writer who has the most on order and on things left on.
    """
    drilled, unseen = list[Trace](), list[Trace]()
    for file in (_TRAINING / "episodes.jsonl", *sorted(_TRAINING.glob(_PLANS))):
        for trace in read_traces(file):
            is_eighth = file.stem == "routines_e" and int(trace.scenario[2:]) % 8 == 0
            is_unseen = is_eighth or file.stem == "routines_b" or trace.id.startswith("ec")
            (unseen if is_unseen else drilled).append(trace)
    return drilled, unseen
