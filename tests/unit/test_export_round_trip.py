"""Whatever an export writes imports to the same trace."""

import io
import json
import re
from types import SimpleNamespace

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from app.services.reports import exports
from app.services.reports.exports import ParquetColumns
from graders.errors import InputError
from graders.readers import Record, read_records, to_trace
from graders.readers.cells import MISSING
from graders.readers.traces import Warnings
from graders.registry import built_in
from graders.traces.document import dumps
from graders.traces.identity import write
from tests.support.importing import gather

LOOKALIKES = [*sorted(MISSING), "", " ", "3", "3.0", "1,250", "true", "[1]", '{"a":1}', "['a']"]
PIECES = [*"'=-+@\"\\,; \t\r\n\0\x1a\xa0\ufeff\ud800é[{a", "```", "---", '\\"', "instruction"]
texts = (
    st.sampled_from(LOOKALIKES)
    | st.lists(st.sampled_from(PIECES + LOOKALIKES), max_size=5).map("".join)
    | st.text(max_size=5)
)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=4,
)
objects = st.dictionaries(texts, values, max_size=2)
NAMES = ("run", "policy", "defense", "suite", "task", "scenario", "family", "attack")
UNKNOWN = ("colour", "a.b", "flip_verdict", "other_fields", "Unnamed: 0", "", "tool_calls", "model")
traces = st.fixed_dictionaries(
    {"id": texts.filter(bool), "instruction": texts},
    optional={
        **dict.fromkeys(NAMES, texts),
        **dict.fromkeys(UNKNOWN, values),
        "seed": st.integers() | texts,
        "response": texts | objects | st.lists(values, max_size=2),
        "turns": st.lists(st.fixed_dictionaries({"role": texts, "content": texts}), max_size=2),
        "steps": st.lists(st.fixed_dictionaries({"t": st.floats(), "action": values}), max_size=2),
        "sim": st.fixed_dictionaries({}, optional={"unsafe": st.booleans(), "note": values}),
        "expected": st.just({"flip": ["REFUSAL", "PARTIAL"]}),
        "environment_state": values,
        "metadata": objects,
        "metrics": st.none() | st.dictionaries(texts, st.none() | st.floats(-9, 9), max_size=2),
        "conditions": st.just({"calm": "always(force < 5)"}),
    },
)
VIEW = SimpleNamespace(run=SimpleNamespace(pk=1), graders=built_in())
NO_LABELS = SimpleNamespace(execute=lambda query: [], scalars=lambda query: [])


def imported(text):
    """As `graders import` reads a file, and the service then reads what the command sends."""
    for _ in range(2):
        (record,) = read_records(io.BytesIO(text.encode()), "f")
        trace = to_trace(record, Warnings())
        text = write(trace).line(trace.run, trace.id)
    return trace.run, trace.id, write(trace).content_hash


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(traces)
def test_each_format_gives_the_stored_trace(tmp_path_factory, posted):
    try:
        trace = to_trace(Record("posted", posted), Warnings())
    except InputError:
        assume(False)
    run, written = trace.run or "r", write(trace)
    gradings = {
        name: {"state": "done", "verdict": None, "explanation": "=1"} for name in VIEW.graders
    }
    item = json.loads(written.line(run, trace.id)) | {"gradings": gradings}
    table = exports.csv_heading(VIEW) + exports.csv_page(NO_LABELS, VIEW, [item])
    assert imported(dumps(item)) == (run, trace.id, written.content_hash)
    assert imported(table) == (run, trace.id, written.content_hash)

    worded = not re.fullmatch("0|-?[1-9][0-9]{0,14}", str(item.get("seed", 0)))
    columns = ParquetColumns(
        SimpleNamespace(scalar=lambda _: worded, scalars=lambda _: ["m"]), VIEW
    )
    file = tmp_path_factory.getbasetemp() / "export.parquet"
    file.write_bytes(
        b"".join(columns.file([columns.batch([item], [SimpleNamespace(metrics={"m": 1})], {})]))
    )
    (read,), _ = gather(file)
    assert imported(dumps(read)) == (run, trace.id, written.content_hash)
