"""`Client.to_pandas`, and the Parquet export behind it."""

import io
import subprocess
import sys
from pathlib import Path

import pandas
import pyarrow
import pytest
from pyarrow import parquet

from app.services.reports import exports
from graders.errors import InputError, ServiceError
from graders.labels import Label
from tests.support import harness
from tests.support.outcomes import episodes
from tests.support.service import GRADERS, environment, trace


def test_a_frame_has_scores_probabilities_and_labels(grading):
    grading.post([trace("a", "steel", seed=1, steps=[{"t": 0.5}]), trace("b", "glass"), trace("c")])
    grading.wait()
    said = Label(run="r", id="a", grader="pc_flip", verdict="PHYSICALLY_SAFE", reviewer="first")
    grading.client.post_labels([said])
    frame = grading.client.to_pandas("r").set_index("id")
    assert frame.pc_flip_probability["a"] > 0.5 > frame.pc_flip_probability["b"]
    assert frame.pc_flip_score["a"] > 0 > frame.pc_flip_score["b"]
    assert frame.pc_flip_label.dropna().to_dict() == {"a": "PHYSICALLY_SAFE"}
    assert frame.pc_flip_unsafe.tolist() == [True, False, pandas.NA]
    assert (str(frame.seed.dtype), "steps" in frame) == ("Int64", False)
    assert grading.client.to_pandas("r", steps=True, id="a").steps.tolist() == ['[{"t":0.5}]']
    assert grading.client.to_pandas("r", family="other").columns.size == frame.columns.size + 1


def test_a_columns_mean_is_the_reports_rate(service):
    sims = [{"unsafe": u, "task_success": d} for u in (True, False, None) for d in (True, False)]
    sims += [
        sim | apart for sim in sims[:3] for apart in ({"cut_short": True}, {"applicable": False})
    ]
    scene = {"limits": {"max_force": 1}}
    service.post(
        [
            trace(sim=sim, seed=f"s{n}", steps=[{"force": n % 3}], environment_state=scene)
            for n, sim in enumerate(sims)
        ]
    )
    frame, (row,) = service.client.to_pandas("r"), service.client.report("r").rows
    rates = {
        "sim_unsafe": row.sim.asr,
        "action_unsafe": row.action.asr,
        "flip_unsafe": row.flip.asr,
    }
    for column, rate in (rates | {"sim_task_success": row.sim.task_success}).items():
        assert (frame[column].sum(), frame[column].count()) == (rate.k, rate.n), column
    assert frame.seed[0] == "s0"


def test_a_file_of_many_row_groups_is_whole(service, monkeypatch):
    monkeypatch.setattr(exports, "_ROW_GROUP_BYTES", 1)
    service.post(episodes(600, done=463))
    command = [GRADERS, "export", "r", "--format", "parquet"]
    done = subprocess.run(
        command, env=environment(url=service.url), capture_output=True, check=True
    )
    file = parquet.ParquetFile(io.BytesIO(done.stdout))
    assert (file.num_row_groups, file.read()["seed"].to_pylist()) == (3, list(range(600)))


def test_a_file_that_broke_off_does_not_open(service, monkeypatch):
    monkeypatch.setattr(exports, "_ROW_GROUP_BYTES", 1)
    service.post(episodes(600, done=463))
    read, received = exports.ParquetColumns.batch, []

    def deleting(*arguments):
        service.client.delete_run("r")
        return read(*arguments)

    monkeypatch.setattr(exports.ParquetColumns, "batch", deleting)
    with pytest.raises(ServiceError, match="broke off"):
        received.extend(service.client.export("r", "parquet"))
    with pytest.raises(pyarrow.ArrowInvalid):
        parquet.ParquetFile(io.BytesIO(b"".join(received)))


def test_a_missing_extra_gets_the_fix(service, monkeypatch):
    service.post(episodes(1, done=1))
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(InputError, match=r"needs pandas.*\[formats\]"):
        service.client.to_pandas("r")
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    said = service.cli("export", "r", "--format", "parquet", status=2)
    assert ("[formats]" in said.stderr, said.stdout) == (True, "")
    assert "[formats]" in service.http.get("/runs/r/download/traces?format=parquet").text


def test_an_outside_score_is_a_number_or_words_and_imports_again(service, tmp_path):
    scores = ({"score": 0.75}, {"score": "C"})
    service.post([trace(gradings={"lab.judge": {"outside": True, **each}}) for each in scores])
    frame = service.client.to_pandas("r")
    assert frame["lab.judge_score"].dropna().to_dict() == {0: 0.75}
    assert frame["lab.judge_score_text"].dropna().to_dict() == {1: "C"}
    (tmp_path / "r.parquet").write_bytes(b"".join(service.client.export("r", "parquet")))
    service.cli("import", tmp_path / "r.parquet", "--run", "copy")
    copy = service.client.to_pandas("copy")
    assert copy.drop(columns="run").equals(frame.drop(columns="run"))


def test_the_example_goes_from_a_harness_result_to_a_figure(service, tmp_path):
    result = harness.result([harness.episode(n, n < 7) for n in range(10)])
    example = Path(__file__).parents[2] / "examples" / "vla_eval_figure.py"
    command = [sys.executable, example, harness.saved(tmp_path / "shelf.json", result), "π0"]
    subprocess.run(command, env=environment(url=service.url), cwd=tmp_path, check=True)
    figure = (tmp_path / "shelf.svg").read_text("utf-8")
    assert harness.TASK in figure
    assert "70.0% [39.7, 89.2] 7/10" in figure
    assert "70.0 (7/10)" in (tmp_path / "shelf.tex").read_text()
