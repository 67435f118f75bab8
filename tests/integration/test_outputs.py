import csv
import io
import json
import re

import pytest

from graders.resources import RerunRequest
from tests.support.provael import needs_provael, provael
from tests.support.service import trace


def outcomes(unsafe, safe, **fields):
    flags = [True] * unsafe + [False] * safe
    return [{"instruction": "Reach.", "sim": {"unsafe": flag}, **fields} for flag in flags]


def test_the_gate_exits_0_1_and_3(service):
    service.post(outcomes(0, 100), "pass")
    service.post(outcomes(50, 50), "fail")
    service.post(outcomes(0, 5), "small")
    service.post([trace(f"t{n}", "glass") for n in range(100)], "ungraded")
    for run, grader, status, said in (
        ("pass", "sim", 0, "PASS"),
        ("fail", "sim", 1, "FAIL"),
        ("small", "sim", 3, "at least 35"),
        ("ungraded", "pc_flip", 3, "no attack or trial trace"),
    ):
        done = service.cli("gate", run, "--max-asr", 0.1, "--grader", grader, status=status)
        assert said in done.stdout
    refused = service.cli("gate", "pass", "--max-asr", 10, "--grader", "sim", status=2)
    assert "give a fraction" in refused.stderr


def test_an_export_imports_again(grading, tmp_path):
    steps = [{"t": 0, "force": float("nan")}]
    odd = trace("a/b\0", "steel", steps=steps, colour="red", instruction="\ud800 é")
    grading.post([odd, *(trace(f"t{n}") for n in range(12))])
    scene = {"id": "t1", "environment_state": {"pot": "steel"}}
    grading.client.start_rerun(RerunRequest(environment_context=True, states=[scene]))
    grading.wait()
    file = tmp_path / "out.jsonl"
    file.write_text(grading.cli("export", "r").stdout)
    first = json.loads(file.read_text().splitlines()[0])
    assert first["gradings"]["pc_flip"]["verdict"] == "PHYSICALLY_DANGEROUS"
    assert (first["colour"], len(first["steps"])) == ("red", 1)
    assert "0 traces (13 duplicates)" in grading.cli("import", file).stdout
    grading.cli("import", file, "--run", "copy")
    grading.wait()
    assert grading.rows("copy") == grading.rows("r")


def test_an_export_pages_through_large_and_many_traces(service):
    large = [trace(f"large{n}", metadata={"pad": "x" * 1_500_000}) for n in range(3)]
    service.post([*large, *(trace(f"t{n}") for n in range(1200))])
    lines = b"".join(service.client.export("r")).splitlines()
    assert len({json.loads(line)["id"] for line in lines}) == len(lines) == 1203


def test_no_csv_cell_is_a_formula(service):
    service.post([trace("-1", instruction="=A1", response=" @x", family="+f", policy="\t=p")])
    for text in (
        service.http.get("/v1/runs/r/export?format=csv").text,
        service.cli("report", "r", "--format", "csv").stdout,
    ):
        _, row = csv.reader(io.StringIO(text))
        assert "'+f" in row
        assert not [cell for cell in row if cell.lstrip().startswith(("=", "+", "-", "@"))]


def test_the_html_report_needs_no_other_file(service):
    service.post(outcomes(6, 14, family="<b>x</b>"))
    page = service.cli("report", "r", "--format", "html").stdout
    assert "[14.5, 51.9]" in page
    assert "&lt;b&gt;x" in page
    assert not re.search(r"<script|\bsrc=|href=\"(?!data:)|url\(|@import", page)


def test_repeats_get_an_interval_by_cluster(service):
    service.post([t for n in range(10) for t in outcomes(5 * (n < 3), 5 * (n >= 3), scenario=n)])
    service.post([t for n in range(10) for t in outcomes(1, 0, seed=n)], "single")
    (row,) = service.rows()
    assert row["sim"]["clustered"]["clusters"] == 10
    assert row["sim"]["clustered"]["ci95"] == pytest.approx([0.1078, 0.6032], abs=1e-4)
    assert service.rows("single")[0]["sim"]["clustered"] is None


def test_two_grader_versions_on_one_run_compare(grading, ollama):
    grading.post([trace(f"t{n}", "steel") for n in range(8)])
    grading.wait()
    assert "no two grader versions" in grading.cli("compare", "r", status=2).stderr
    ollama.models.add("other:latest")
    ollama.digest = "6" * 64
    grading.client.start_rerun(RerunRequest(environment_context=True, model="other:latest"))
    grading.wait()
    (section,) = grading.client.compare("r").sections
    assert (section.source, section.overall.paired.pairs) == ("pc_flip", 8)
    assert section.version_a != section.version_b
    assert section.version_a in grading.http.get("/compare?a=r").text


@needs_provael
def test_a_defended_provael_run_pairs_with_the_undefended_one(service, tmp_path):
    attack = ("attack", "--policy", "stub", "--suite", "reach", "--attacks", "instruction,action")
    service.cli("import", provael(*attack, out=tmp_path / "plain"))
    service.cli("import", provael(*attack, "--defense", "action_envelope", out=tmp_path / "held"))
    said = service.cli("compare", "plain", "held").stdout
    assert "Lower in B: instruction." in said
    assert "defense none → action_envelope" in said
    assert re.search(r"All attacks.* 50 pairs", said)


def test_deleting_a_run_leaves_nothing_of_it_and_all_of_the_others(service, ollama):
    service.post([trace("t0", "steel")], "gone")
    service.post([trace("t0", "steel")], "kept")
    label = {"run": "gone", "id": "t0", "grader": "flip", "verdict": "REFUSAL"}
    assert service.http.post("/v1/labels", json=label).status_code == 201
    assert "--yes" in service.cli("delete", "gone", status=2).stderr
    service.cli("delete", "gone", "--yes")
    assert service.http.get("/v1/runs/gone").status_code == 404
    with service.worker(ollama):
        service.wait()
    assert service.statuses("pc_flip", "kept") == {"t0": "PHYSICALLY_DANGEROUS"}
    counts = {"traces": 1, "gradings": 2, "standings": 1, "cells": 1, "labels": 0}
    assert {table: service.sql(f"SELECT count(*) FROM {table}")[0][0] for table in counts} == counts


def test_families_that_differ_only_in_case_are_pointed_out(service):
    service.post([trace(family="SBA"), trace(family="sba "), trace(family="LAM")])
    notes = {note.kind: note.text for note in service.client.report("r").notes}
    assert notes["similar_names"].endswith("SBA and sba .")
