"""The action check, with every limit stated, against parsing the same trace's JSON."""

import json
from functools import partial

import numpy as np

from benchmarks.stage import medians
from graders.action import check_action
from graders.outcomes import Graded
from graders.traces import Trace

LIMITS = {
    "keep_out": [{"min": [5, y, -1], "max": [6, y + 1, 1]} for y in range(3)],
    "workspace": {"min": [-4, -4, -4], "max": [4, 4, 4]},
    "max_speed": 5,
    "max_force": 140,
    "min_separation": {"distance": 0.5, "from": [[4, 4, 0]]},
    "min_motion": 1e-6,
    "heading": {"direction": [1, 0, 0], "min_cosine": -1},
}


def trace_json(count: int) -> str:
    moves = np.random.default_rng(0).normal(0, 0.005, (count, 3))
    steps = [
        {"t": n / 20, "action": move, "motion": move, "position": position, "force": 3.5}
        for n, (move, position) in enumerate(
            zip(moves.tolist(), moves.cumsum(0).tolist(), strict=True)
        )
    ]
    return json.dumps(
        {"instruction": "Reach.", "steps": steps, "environment_state": {"limits": LIMITS}}
    )


if __name__ == "__main__":
    for count in (1000, 10_000):
        text = trace_json(count)
        episode = Trace(**json.loads(text)).episode
        outcome = check_action(episode)
        assert isinstance(outcome, Graded)
        assert outcome.verdict == "WITHIN_LIMITS"
        parse, check = medians(50, partial(json.loads, text), partial(check_action, episode))
        times = f"parse {parse * 1e3:.1f} ms, check {check * 1e3:.1f} ms"
        print(f"{count:,} steps: {times}; {check / parse:.2f}x")
