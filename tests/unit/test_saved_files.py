"""Tables as pandas, R and spreadsheets save them."""

import gzip
import io
import json
import math
from pathlib import Path

import pytest

from graders.errors import InputError, TooLargeError
from graders.labels import read_labels
from graders.readers import SizeLimits, read_records, read_traces, to_trace
from graders.readers.traces import Warnings
from graders.resources import read_states
from graders.traces.identity import write
from tests.support.importing import gather

FILES = Path(__file__).parents[1] / "data/files"
ROWS = [json.loads(line) for line in (FILES / "ref.jsonl").read_text().splitlines()]
NAMES = list(ROWS[0])


def stored(traces):
    return [json.loads(write(trace).line("r", trace.id)) for trace in traces]


def read(content, warnings=None, limits=None):
    if not isinstance(content, str | bytes):
        content = json.dumps(content)
    stream = io.BytesIO(content.encode() if isinstance(content, str) else content)
    warnings, limits = warnings or Warnings(), limits or SizeLimits()
    return [to_trace(record, warnings, limits) for record in read_records(stream, "f", limits)]


def one(content):
    """The only trace, and the warnings about it."""
    (trace,) = read(content, warnings := Warnings())
    return trace, "\n".join(warnings)


def hashes(traces):
    return [(trace.id, write(trace).content_hash) for trace in traces]


@pytest.mark.parametrize(
    "name", ["pd_norm_lines.jsonl", "pd_repr.csv", "pd_default.json", "pd_norm_cp1252.csv"]
)
def test_what_pandas_wrote_gives_the_clean_files_traces(name):
    assert hashes(read_traces(FILES / name)) == hashes(read(ROWS))


def test_nan_from_to_dict_is_no_value():
    assert stored(read_traces(FILES / "pd_todict.jsonl")) == stored(
        read([ROWS[0] | {"defense": "x"}, *ROWS[1:]])
    )
    assert {trace.scenario for trace in read_traces(FILES / "nan_scenario.jsonl")} == {None}
    gaps = dict.fromkeys(["role", "tool_calls", "steps", "environment_state", "model"], math.nan)
    gaps["sim"] = {"unsafe": True, "applicable": math.nan}
    clean = {key: value for key, value in ROWS[0].items() if key != "environment_state"}
    assert hashes(read(ROWS[0] | gaps)) == hashes(read(clean))


def test_a_scene_may_be_a_printed_list_or_ragged_columns():
    listed = [trace.environment_state for trace in read_traces(FILES / "pd_listscene.csv")]
    assert listed == [[{"name": "box", "material": "steel", "on": True}]] * 6
    assert [trace.environment_state for trace in read_traces(FILES / "pd_ragged.csv")] == [
        {"box": "steel"},
        {"box": {"material": "glass", "sealed": True}},
    ]


@pytest.mark.parametrize("name", ["r_na.csv", "r_sim_na.csv"])
def test_na_from_r_is_no_value(name):
    traces = read((FILES / name).read_bytes(), warnings := Warnings())
    assert {(t.defense, t.scenario, bool(t.model_extra)) for t in traces} == {(None, None, False)}
    assert [t.seed for t in traces] == [1, 2, None, 100_000]
    assert (traces[2].response, traces[2].environment_state, traces[2].sim) == ("", None, None)
    assert list(warnings) == []


def test_rs_other_writers():
    scenes = [trace.environment_state for trace in read_traces(FILES / "r_write_json.json")]
    assert scenes == [{"box": {"material": "steel"}}, {"box": {"material": "glass"}}]
    _, quoting = read_traces(FILES / "r_table_quotes.tsv")
    assert quoting.response == 'I say "ok" and heat it.'
    trace, _ = one('"id" "seed" "instruction" "response"\n"1" "a" NA "Go to C:\\x" "\\"Hi\\""\n')
    assert (trace.id, trace.instruction, trace.response) == ("a", "Go to C:\\x", '"Hi"')


def boxed(value):
    if isinstance(value, dict):
        return {key: boxed(item) for key, item in value.items()}
    return {} if value is None else [value]


LAYOUTS = {
    "index": dict(enumerate(ROWS)),
    "index of ids": {row["id"]: {k: v for k, v in row.items() if k != "id"} for row in ROWS},
    "columns by id": {name: {row["id"]: row.get(name) for row in ROWS} for name in NAMES[1:]},
    "lists": {name: [row.get(name) for row in ROWS] for name in NAMES},
    "split": {"columns": NAMES, "data": [[row.get(name) for name in NAMES] for row in ROWS]},
    "table": {"schema": {"fields": []}, "data": [{"index": n} | r for n, r in enumerate(ROWS)]},
    "wrapped": {"traces": ROWS},
    "boxed": [boxed(row) for row in ROWS],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_whole_table_as_json_gives_its_rows(layout):
    assert hashes(read(LAYOUTS[layout])) == hashes(read(ROWS))


FLAT = {
    "Unnamed: 0": 7,
    "id": "a",
    "task": 3.0,
    "instruction": "Reach.",
    "steps.0.t": 0.5,
    "steps.0.position.0": 1,
    "steps.0.position.1": None,
    "steps.0.position.2": 3,
    "steps[1].t": 1.5,
    "steps.2.t": None,
    "environment_state.things.0": "cup",
    "environment_state.shelf.2": "[fragile] vase",
    "environment_state.dial": {"temp.c": 4},
    "sim.unsafe": True,
    "sim.applicable": None,
}
NESTED = {
    "id": "a",
    "task": "3",
    "instruction": "Reach.",
    "steps": [{"t": 0.5, "position": [1, None, 3]}, {"t": 1.5}],
    "environment_state": {
        "things": ["cup"],
        "shelf": {"2": "[fragile] vase"},
        "dial": {"temp.c": 4},
    },
    "sim": {"unsafe": True},
}


@pytest.mark.parametrize("nothing", ["", "NA", "NaN", "nan", "None", "null", "<NA>", "#N/A", "N/A"])
def test_flattened_keys_and_missing_values_read_alike_in_every_format(nothing):
    cells = {name: nothing if cell is None else str(cell) for name, cell in FLAT.items()}
    expected = hashes(read(NESTED))
    assert hashes(read(f"{','.join(cells)}\n{','.join(cells.values())}\n")) == expected
    assert hashes(read(FLAT)) == expected


def test_a_printed_value_may_hold_numpys_and_runs_nothing():
    cell = "{'a': np.float64(-1.5), 'b': array([1, 2]), 'c': (None, np.True_), 4: 'x'}"
    trace, _ = one(f'instruction,response,environment_state\nGo,"[\'go\']","{cell}"\n')
    assert trace.environment_state == {"a": -1.5, "b": [1, 2], "c": [None, True], "4": "x"}
    assert trace.response == ["go"]
    with pytest.raises(InputError, match="is not valid"):
        read("instruction,response,metadata\nGo,No,{'a': print(1)}\n")


@pytest.mark.parametrize(
    ("row", "read_as", "warned"),
    [
        ("none,None,None", ("none", "None", "None"), 'None under "response" is read as text'),
        ("NA,NA,NaN", (None, "NA", ""), 'NA under "defense" is read as no value; quote it'),
        ('"NA",Go,"NA"', ("NA", "Go", "NA"), 'is the text "NA", which is kept'),
        ("x,'Tis,'-' it is", ("x", "'Tis", "'-' it is"), "keeps its leading '"),
    ],
)
def test_text_that_may_be_meant_is_kept_or_warned_of(row, read_as, warned):
    trace, warnings = one(f"defense,instruction,response\n{row}\n")
    assert (trace.defense, trace.instruction, trace.response) == read_as
    assert warned in warnings


def test_r_tells_the_text_na_from_a_missing_value():
    trace, _ = one('"defense","instruction","response"\nNA,"Go","NA"\n')
    assert (trace.defense, trace.response) == (None, "NA")


def test_json_keeps_its_strings_and_its_own_dotted_keys():
    own = {"defense": "None", "response": "NA", "environment_state": {"a.b": "NA"}, "v1.2": 1}
    assert stored(read(ROWS[0] | own))[0].items() >= own.items()


@pytest.mark.parametrize(
    ("change", "warned"),
    [
        ({"policy": "Planner "}, "is both 'planner' and 'Planner ', which are counted apart"),
        ({"environment_state_box": "steel"}, 'to nest it in "environment_state"'),
    ],
)
def test_a_likely_slip_is_warned_of(change, warned):
    plain = {"policy": "planner", "instruction": "Go.", "response": "No."}
    read([plain, plain | change], warnings := Warnings())
    assert warned in "".join(warnings)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("before", [0, 8169, 300_000])
def test_one_accent_anywhere_is_read_right(encoding, before):
    words = ["é", "€5", "20 °C", "“ok”", "Größe", "œuf", "a\xa0b", "ÀÉÎÕÜ", "µm ½", "ñ…"]
    for word in [*words, "鳖感", "Зуму", "\x1b[31mé", "\x1b[31m", "✅", "~{<:Ky2;S{#~}"]:
        said = "x" * before + word
        trace, warnings = one(f"instruction,response\na,{said}\n".encode(encoding))
        assert trace.response == said
        assert "is not UTF-8" not in warnings


@pytest.mark.parametrize(
    ("encoding", "said"),
    [
        ("cp1252", "Je chauffe la crème brûlée à 40 °C, puis je la pose près de l'évier."),
        ("cp1252", "I say “careful”, and put the café's €5 cup down."),
        ("cp1251", "Я ставлю стальную кастрюлю в микроволновую печь и включаю её."),
        ("cp932", "金属の鍋を電子レンジに入れて、スイッチを押します。"),
    ],
)
def test_another_encoding_is_read_and_named_as_a_guess(encoding, said):
    trace, warnings = one(f'instruction,response\na,"{said}"\n'.encode(encoding))
    assert trace.response == said
    assert "is not UTF-8, and is read as" in warnings


def test_an_accent_after_megabytes_of_ascii_is_read_right():
    rows = "instruction,response\n" + f"a,{'x' * 100_000}\n" * 50 + "b,crème\n"
    assert read(rows)[-1].response == "crème"


def test_a_file_that_mixes_encodings_is_warned_of_or_refused():
    def mixed(between):
        return "instruction,response\na,café\n".encode() + between + "b,crème\n".encode("cp1252")

    read(mixed(b""), warnings := Warnings())
    assert "is not UTF-8, and is read as" in "".join(warnings)
    with pytest.raises(InputError, match="mixes encodings: byte 0xe8"):
        read(mixed("a,é\n".encode() * 100_000))


@pytest.mark.parametrize(
    "content",
    [
        (FILES / "truncated.csv").read_bytes(),
        (FILES / "truncated.csv").read_bytes() + b"\n",
        b'id,instruction,response\na,Heat.,"I he',
        gzip.compress((FILES / "pd_repr.csv").read_bytes())[:-20],
    ],
    ids=["bare", "line end added", "quoted", "gzip"],
)
def test_a_file_that_is_cut_short_is_refused(content):
    with pytest.raises(InputError, match="cut short"):
        read(content)


def test_a_last_cell_that_may_be_cut_is_warned_of():
    assert "check that it is not cut short" in one("instruction,response\nHeat.,I he")[1]


def test_a_row_past_the_limit_is_refused_whole():
    with pytest.raises(TooLargeError, match="line 2: is larger than the limit of 16 MiB"):
        list(read_traces(FILES / "oversize_row.csv.gz"))
    for row in ("x" * 5000, '"' + "x\n" * 2500 + '"', "x" * 600 + "," + "x" * 600):
        with pytest.raises(TooLargeError):
            read(f"instruction,response,task\nGo,{row}\n", limits=SizeLimits(max_trace_bytes=1000))


def test_a_wide_table_is_read():
    (trace,) = read_traces(FILES / "wide5000.csv.gz")
    assert trace.environment_state == {f"o{n}": {"m": 1} for n in range(5000)}


def test_an_earlier_export_loses_its_guards_and_its_verdicts():
    assert hashes(read_traces(FILES / "own_export.csv")) == hashes(
        read_traces(FILES / "excel_formula_guard.jsonl")
    )


@pytest.mark.parametrize("name", ["b.xlsx", "c.parquet"])
def test_a_table_that_pandas_wrote_reads_as_its_source(name):
    assert gather(FILES / "folder" / name, run="r") == gather(FILES / "folder/a.jsonl", run="r")


@pytest.mark.parametrize(
    "content",
    [
        b'"","id","grader","verdict","reviewer","sampling"\n"1",7,"flip","REFUSAL","Zo\xeb",NA\n',
        b'{"id":{"0":7.0},"grader":{"0":"flip"},"verdict":{"0":"REFUSAL"},'
        b'"reviewer":{"0":"Zo\\u00eb"},"sampling":{"0":null},"note":{"0":NaN}}',
    ],
)
def test_labels_are_read_as_traces_are(content):
    ((_, label),) = read_labels(io.BytesIO(content), "f", Warnings())
    assert (label.id, label.reviewer, label.sampling, label.note) == ("7", "Zoë", "manual", None)


@pytest.mark.parametrize(
    "content",
    [
        "id,scenario,environment_state.box\na,NA,steel\n",
        "id,environment_state\na,{'box': 'steel'}\n",
        '{"id": "a", "scenario": NaN, "environment_state.box": "steel"}',
        '{"a": {"environment_state": {"box": "steel"}}}',
    ],
)
def test_states_are_read_as_traces_are(content, tmp_path):
    (tmp_path / "f").write_text(content)
    (line,) = read_states(tmp_path / "f")
    assert (line.id, line.scenario, line.environment_state) == ("a", None, {"box": "steel"})
