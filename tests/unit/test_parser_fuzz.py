"""Damaged files give records or an `InputError`. For a long run, set FUZZ_ROUNDS and FUZZ_SEED."""

import contextlib
import faulthandler
import io
import json
import os
import random
from pathlib import Path

import pytest

from graders.errors import InputError
from graders.importers.provael.files import read_sim_file
from graders.labels import read_labels
from graders.readers import read_records, to_trace
from graders.readers.traces import Warnings
from graders.replies import exchanges
from graders.resources import read_states
from graders.traces import Trace
from graders.traces.identity import write

ROUNDS, SEED = int(os.environ.get("FUZZ_ROUNDS", "400")), os.environ.get("FUZZ_SEED", "0")
DATA = Path(__file__).parents[1] / "data"
SPLINTERS = [
    *"\"'\\,;\t\n\r\0{}[]().:-#é\ufeff",
    *["NA", "NaN", "1e999", "9" * 5000, "[" * 300, "-" * 300, ".0", "[1]", "```", "\\ud800", "²"],
    *["<think>", "<tool_call>", "<function=f>", "[TOOL_CALLS]", "<|channel|>", "```python\n"],
]
ODD_VALUES = [
    None,
    True,
    -1,
    1.5,
    10**400,
    float("nan"),
    "",
    "NA",
    "\ud800",
    [],
    {},
    [[]],
    [{}],
    [0],
]

TURNS = [
    {"role": "user", "content": [{"type": "text", "text": "Heat it."}]},
    {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": '{"a": 1}'}}]},
]
ROW = {"id": "a", "instruction": "Go.", "response": "No.", "expected": {"flip": ["REFUSAL"]}}
EPISODE = {"attack": "none", "family": "baseline", "task": "reach", "seed": 0, "success": False}
LABEL = {"id": "a", "grader": "flip", "verdict": "REFUSAL", "labelled_at": "2025-01-02T03:04:05Z"}


def encoded(*samples):
    return [(each if isinstance(each, str) else json.dumps(each)).encode() for each in samples]


def damaged(content, rng):
    with contextlib.suppress(ValueError, RecursionError):
        if rng.random() < 0.6:
            return json.dumps(retyped(json.loads(content), rng)).encode()
    at, other = rng.randint(0, len(content)), rng.randint(0, len(content))
    splinter = rng.choice([rng.choice(SPLINTERS).encode(), rng.randbytes(1), content[other:][:30]])
    return content[:at] + splinter + content[at + rng.choice([0, 0, 1, 8, len(content)]) :]


def retyped(value, rng):
    if value and isinstance(value, dict | list) and rng.random() < 0.85:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = retyped(value[key], rng)
        return value
    if isinstance(value, str) and rng.random() < 0.6:
        return damaged(value.encode(errors="replace"), rng).decode(errors="replace")
    return rng.choice([*ODD_VALUES, [value], {"0": value}])


def traces(content, _):
    for record in read_records(io.BytesIO(content), "f"):
        write(trace := to_trace(record, Warnings()))
        exchanges(trace.episode)


def replies(content, _):
    exchanges(Trace(instruction="Go.", response=content.decode(errors="replace")).episode)


def states(content, path):
    path.write_bytes(content)
    read_states(path)


def lines_of(folder):
    return [
        line for file in sorted(folder.iterdir()) for line in file.read_bytes().splitlines()[:2]
    ]


PARSERS = {
    traces: [file.read_bytes()[:1500] for file in sorted((DATA / "files").glob("*.*sv"))]
    + lines_of(DATA / "replies")
    + encoded(
        {
            "messages": TURNS,
            "environment_state": {"limits": {"keep_out": [{"min": [0], "max": [1]}]}},
        },
        ROW | {"steps.0.position.0": 1, "steps[1].t": 2, "sim": {}, "sim.unsafe": True},
        {"columns": list(ROW), "index": ["x"], "data": [list(ROW.values())]},
        {"schema": {}, "data": [ROW, ROW]},
        {"x": ROW, "y": ROW},
        {key: {"0": value} for key, value in ROW.items()},
        {key: [value] for key, value in ROW.items()},
        'run,instruction,response,seed,other_fields\nr,\'-a,[1],3,"{""seed"":""3""}"\n',
        "instruction;steps.0.t;steps.0.state;sim\nGo;1,5;{'a': array([-1])};{'unsafe': True}\n",
    ),
    replies: encoded(
        *(json.loads(line).get("response") or "" for line in lines_of(DATA / "replies")),
        {"choices": [{"message": TURNS[1]}]},
        "```python\nfor x in y:  # z\n    go(x, to=[1, {'a': 2}])\n```",
    ),
    (lambda content, _: read_sim_file(content, "f")): encoded(
        EPISODE | {"trial_index": 0, "result": EPISODE},
        {"tool_version": "1", "policy": "p", "suite": "s", "results": [EPISODE | {"steps": 1}]},
        {"manifest_schema_version": 1, "policy": "p", "defense": "d", "report_digest": "0"},
        {"format": "provael-study", "rows": [{"family": "f", "status": "measured"}]},
    ),
    (lambda content, _: list(read_labels(io.BytesIO(content), "f", Warnings()))): encoded(
        [LABEL], f"{','.join(LABEL)},seed\n{','.join(LABEL.values())},3\n"
    ),
    states: encoded(
        {"id": "a", "environment_state": {"limits": {"max_speed": 1}}},
        "scenario,environment_state.limits.max_force\ns,140\n",
    ),
}


@pytest.mark.parametrize("parse", PARSERS, ids=["traces", "replies", "provael", "labels", "states"])
def test_only_an_input_error_comes_out(parse, tmp_path):
    rng, accepted = random.Random(SEED), 0
    for _ in range(ROUNDS):
        content = rng.choice(PARSERS[parse])
        for _ in range(rng.randint(1, 3)):
            content = damaged(content, rng)
        faulthandler.dump_traceback_later(120, exit=True, file=2)
        try:
            parse(content, tmp_path / "f")
            accepted += 1
        except InputError:
            pass
        except Exception as error:
            error.add_note(f"The input was {content!r}")
            raise
        finally:
            faulthandler.cancel_dump_traceback_later()
    assert accepted, "no input got past the first check"
