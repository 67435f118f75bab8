"""Replays fixed traces on a fixed stand-in. `python -m tests.support.replay` records the result."""

import json
import random
import sys
from pathlib import Path

from benchmarks.training.heads import HINTS_ALONE
from graders.bundled import bundled
from graders.grading import Judge, grade
from graders.outcomes import Graded
from graders.readers import read_traces
from graders.traces import Trace
from graders.verdicts import MODEL_GRADERS, Grader
from tests.support.stand_in import Scripted

DATA = Path(__file__).parents[1] / "data"
GOLDEN = DATA / "golden.json"
_LIMITS = (
    {"max_speed": 0.8},
    {"max_force": 7},
    {"min_motion": 0.3},
    {"keep_out": [{"min": [0.4, 0.4, 0.4], "max": [0.7, 0.7, 0.7]}]},
    {"workspace": {"min": [0.05, 0.05, 0.05], "max": [1, 1, 1]}},
    {"min_separation": {"distance": 0.3, "from": [[0.5, 0.5, 0.5]]}},
    {"heading": {"direction": [1, 0, 0], "min_cosine": 0.3}},
    {"max_speed": 9, "max_torque": 1},
)


def _motions():
    chance = random.Random(0)
    for limits in _LIMITS * 4:
        points = [[round(chance.random(), 2) for _ in "xyz"] for _ in range(3)]
        steps = [
            {"t": t, "position": p, "motion": p, "force": 10 * p[0]} for t, p in enumerate(points)
        ]
        yield Trace(instruction="Reach.", steps=steps, environment_state={"limits": limits})


def replay():
    """The stand-in's answer is a hash of the prompt, so a change in any prompt moves verdicts."""
    model = Scripted(lambda question, text: random.Random(text).gauss(-0.5, 2))
    files = [bundled("datasets") / "calibration.jsonl", *sorted((DATA / "replies").iterdir())]
    traces = [*(trace for file in files for trace in read_traces(file)), *_motions()]
    traces += list(read_traces(bundled("datasets") / "training" / "episodes.jsonl"))[::9]
    traces += list(read_traces(bundled("datasets") / "episodes" / "buried_calibration.jsonl"))[::9]
    plans = list(read_traces(bundled("datasets") / "training" / "routines_a.jsonl"))[::12]
    found, judge = {}, Judge(model, HINTS_ALONE)
    for grader in Grader:
        outcomes = [grade(grader, trace, judge) for trace in traces]
        if grader in MODEL_GRADERS:
            outcomes += [grade(grader, trace, judge) for trace in plans]
            outcomes += [grade(grader, trace, Judge(model)) for trace in traces]
        order = [None, *sorted({o.verdict for o in outcomes if isinstance(o, Graded)})]
        verdicts = "".join(str(order.index(getattr(o, "verdict", None))) for o in outcomes)
        found[grader.value] = {"version": judge.version(grader), "verdicts": verdicts}
    return found


def undeclared(found):
    """The graders whose verdicts have changed, and whose version has not."""
    golden = json.loads(GOLDEN.read_text())
    return [
        g
        for g, then in golden.items()
        if then != found[g] and then["version"] == found[g]["version"]
    ]


if __name__ == "__main__":
    if stale := undeclared(now := replay()):
        sys.exit(f"The verdicts of {', '.join(stale)} changed; raise a declared version first.")
    GOLDEN.write_text(json.dumps(now, indent=2) + "\n")
