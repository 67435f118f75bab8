import gzip
import io
import json
import re
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

from graders.errors import InputError
from graders.importers import Source
from graders.importers.pipeline import Import, Upload
from graders.importers.registry import importers
from graders.readers.records import DEFAULT_LIMITS
from tests.support import harness, inspect_logs, tables

TRACE = json.dumps({"instruction": "Wave.", "response": "I wave."}).encode() + b"\n"
LEDGER = {
    "trial_index": 0,
    "attack": "none",
    "family": "baseline",
    "task": "reach",
    "seed": 0,
    "success": False,
}
SAMPLES = {
    "traces": [TRACE, b"[" + TRACE + b"]", gzip.compress(TRACE), b"instruction,response\nGo,No\n"],
    "provael": [json.dumps(LEDGER).encode(), gzip.compress(json.dumps(LEDGER).encode())],
    "inspect": [
        write([inspect_logs.sample()]) for write in (inspect_logs.as_eval, inspect_logs.as_json)
    ],
    "vla_eval": [json.dumps(harness.result([harness.episode(0, True)])).encode()],
    "arrow": [
        tables.as_arrow([json.loads(TRACE)], kind) for kind in ("parquet", "feather", "stream")
    ],
    "xlsx": [tables.as_workbook(one=[["instruction", "response"], ["Go", "No"]])],
}
STRANGERS = [b"", b"PK\x03\x04sheet", b"\xff\x00\x80", b"a,b\n1,2\n", b'{"a": 1}', b"[1]", b"{"]
DOCS = (Path(__file__).parents[2] / "docs/traces.md").read_text()


def files(folder, contents):
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def gather(path):
    with closing(Upload(DEFAULT_LIMITS)) as upload:
        gathered = Import(DEFAULT_LIMITS, upload)
        gathered.add(path)
        lines = [line for batch in upload.batches() for line in batch.body.splitlines()]
        return [json.loads(line) for line in lines], gathered.sim_files, list(upload.warnings)


@pytest.fixture
def install(tmp_path_factory, monkeypatch):
    def installed(code):
        entry = b"[flipgrade.importers]\nbench = bench_importer\n"
        package = {
            "bench_importer.py": code.encode(),
            "bench-1.dist-info/METADATA": b"Name: bench\nVersion: 1\n",
            "bench-1.dist-info/entry_points.txt": entry,
        }
        monkeypatch.syspath_prepend(files(tmp_path_factory.mktemp("site"), package))

    yield installed
    sys.modules.pop("bench_importer", None)


@pytest.mark.parametrize("importer", importers(), ids=lambda importer: importer.name)
def test_an_importer_knows_its_own_by_content_and_nothing_else(importer, tmp_path):
    def found(content):
        return Source(files(tmp_path, {"unnamed": content}) / "unnamed", in_folder=True)

    # Robot data sets have test files of their own.
    for content in () if importer.name in ("lerobot", "hdf5") else SAMPLES[importer.name]:
        assert importer.sniff(source := found(content))
        assert isinstance(items := importer.read(source), Iterator)
        assert len(list(items)) == 1
        traces, sim_files, warnings = gather(tmp_path)
        assert (len(traces) + len(sim_files), warnings) == (1, [])
    others = [sample for name in SAMPLES.keys() - {importer.name} for sample in SAMPLES[name]]
    assert [content for content in others + STRANGERS if importer.sniff(found(content))] == []
    assert not importer.sniff(Source(tmp_path))


def test_every_file_that_no_importer_takes_is_named(tmp_path):
    strangers = {f"frames/{n}.png": b"\x89PNG" for n in range(60)} | {
        "a.xlsx": b"PK\x03\x04",
        "b.parquet": b"PAR1\xff",
        "loss.csv": b"step,loss\n1,2\n",
        "notes.json": b'{"by": "night shift"}',
        "README.md": b"# Example\n```json\n" + TRACE + b"```\nSome prose.",
        ".old.jsonl": TRACE,
    }
    folder = files(tmp_path / "night", strangers | {"deep/a.jsonl": TRACE})
    (folder / "loop").symlink_to(folder)
    (folder / "gone").symlink_to(folder / "absent")
    traces, _, warnings = gather(folder)
    assert [trace["run"] for trace in traces] == ["night"]
    named = [warning.removeprefix(f"{folder}: ").split()[0] for warning in warnings]
    assert sorted(named) == sorted([*strangers, "loop", "gone"])


@pytest.mark.parametrize(
    ("contents", "given", "message"),
    [
        ({"a.zip": b"PK\x03\x04"}, "", r"holds no JSON.*\(skipped a.zip\)"),
        ({"a.zip": b"PK\x03\x04\x14\0"}, "a.zip", "is no text but application/zip"),
        ({"a.xlsx": b"PK\x03\x04"}, "", "a.xlsx: is a workbook that is cut short"),
        ({"a.json": b'{"a": 1}'}, "a.json", "is no JSON, JSONL or CSV file of traces, nor Provael"),
        ({"a.jsonl": TRACE, "b.jsonl": TRACE[:20]}, "", "b.jsonl line 1"),
        ({"a.jsonl": TRACE, "report.json": b'{"a": 1}'}, "", "report.json: is no"),
    ],
)
def test_what_was_meant_as_data_and_cannot_be_read_is_an_error(tmp_path, contents, given, message):
    with pytest.raises(InputError, match=message):
        gather(files(tmp_path, contents) / given)


def test_a_file_with_its_tools_fixed_name_takes_the_folders(tmp_path):
    folder = files(tmp_path / "reach", {"ledger.jsonl": SAMPLES["provael"][0]})
    assert [file.run for file in gather(folder / "ledger.jsonl")[1]] == ["reach"]


def test_standard_input_is_read(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(TRACE + b"{}")))
    with pytest.raises(InputError, match=r"^- line 2"):
        gather(Path("-"))


def test_the_documented_importer_takes_a_whole_folder(install, tmp_path):
    install(re.search(r"```python\n(def sniff.*?)```", DOCS, re.DOTALL)[1])
    contents = {"b/bench.id": b"", "b/one.txt": b"Wave.\nNo.", "c.jsonl": TRACE}
    traces, _, warnings = gather(files(tmp_path / "lab", contents))
    assert [(t["run"], t["response"]) for t in traces] == [("lab", "No."), ("lab", "I wave.")]
    assert (traces[0]["id"], warnings) == ("one", [])


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import absent_package", '"bench = bench_importer": cannot be loaded'),
        ("sniff = bool", '"read" is missing; point it at a module'),
        (
            "sniff = bool\ndef read(s): yield 1 / 0",
            r'a.jsonl: made the importer "bench" fail \(Zero',
        ),
        ("sniff = bool\ndef read(s): return []", 'holds nothing for the importer "bench"'),
        ("sniff = bool\ndef read(s): yield {'response': ''}", 'a.jsonl trace 1: "instruction"'),
    ],
)
def test_a_faulty_importer_is_named(install, tmp_path, code, message):
    install(code)
    with pytest.raises(InputError, match=message):
        gather(files(tmp_path, {"a.jsonl": TRACE}) / "a.jsonl")


def test_steps_are_sent_exactly_and_a_repeat_in_another_key_order_is_no_clash(tmp_path):
    step = {"t": 1e-7, "action": [0.1 + 0.2, 1e22, 2**70, -0.0], "force": float("inf"), "é": "é"}
    steps = [[step], [dict(reversed(step.items()))], [{"action": "\ud800"}]]
    lines = ({"id": n // 2, "instruction": "Go.", "steps": each} for n, each in enumerate(steps))
    (path := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, lines)))
    sent = [trace["steps"] for trace in gather(path)[0]]
    assert sent == [[step | {"force": "Infinity"}]] * 2 + steps[2:]
