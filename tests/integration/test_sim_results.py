import base64
import gzip
import itertools
import json
import zlib

import pytest

from graders.errors import ServiceError
from tests.support.provael import needs_provael, provael

pytestmark = needs_provael
REACH = ("attack", "--suite", "reach", "--attacks", "none,roleplay,freeze", "--episodes", 4)


def outcomes(service, run, role="attack", **where):
    rows = [row for row in service.client.report(run).rows if row.role == role]
    rates = [row.sim.rate for row in rows if all(getattr(row, k) == v for k, v in where.items())]
    return sum(rate.k for rate in rates), sum(rate.n for rate in rates)


def headline(folder):
    report = json.loads((folder / "report.json").read_text())
    return report["adversarial_successes"], report["adversarial_attempts"]


def test_a_study_imports_once_and_keeps_its_files(service, tmp_path):
    folder = provael("study", "eai04", out=tmp_path / "study")
    (folder / "notes.json").write_text('{"operator": "night shift"}')
    done = service.cli("import", folder)
    assert "50 traces (0 duplicates) and 2 Provael files" in done.stdout
    assert "notes.json" in done.stderr
    before = service.get("/v1/runs/study/report")
    assert "Imported 0 traces (50 duplicates)" in service.cli("import", folder).stdout
    assert service.get("/v1/runs/study/report") == before
    assert {row["evidence"] for row in before["rows"]} == {"fixture"}
    _, summary = service.get("/v1/runs/study/sim-results")["items"]
    kept = service.http.get(f"/v1/runs/study/sim-results/{summary['id']}").content
    assert kept == (folder / "summary.json").read_bytes()


def test_a_reported_value_that_the_episodes_do_not_give_is_flagged(service, tmp_path):
    folder = provael("study", "eai04", out=tmp_path)
    summary = json.loads((folder / "summary.json").read_text())
    summary["rows"][0]["bh_fdr_q"] = 1e-90
    service.client.post_sim_result(json.dumps(summary).encode(), "r")
    alone = service.client.report("r").study.rows[0]
    assert (alone.recomputed.asr.k, alone.recomputed.bh_fdr_q, alone.differs) == (10, None, [])
    service.client.post_sim_result(gzip.compress((folder / "reach/report.json").read_bytes()), "r")
    first, second, *_ = service.client.report("r").study.rows
    assert (first.reported["bh_fdr_q"], first.differs, second.differs) == (1e-90, ["bh_fdr_q"], [])
    assert first.recomputed.bh_fdr_q == pytest.approx(5.41e-6, rel=1e-3)
    assert first.recomputed.mcnemar_holm_p == pytest.approx(4 * 2 / 2**10)


def test_report_manifest_and_ledger_count_once_in_any_order(service, tmp_path):
    options = ("--defense", "action_envelope", "--resume", tmp_path / "ledger.jsonl")
    folder = provael(*REACH, *options, out=tmp_path)
    names = ("report.json", "execution-manifest.json", "ledger.jsonl", "defense-log.jsonl")
    for number, order in enumerate(itertools.permutations(names[:3])):
        run = f"order-{number}"
        for name in (*order, names[3], *order):
            service.client.post_sim_result((folder / name).read_bytes(), run)
        assert service.client.summary(run).traces == 12
        assert outcomes(service, run, defense="action_envelope", policy="stub") == headline(folder)


def test_a_defended_run_is_never_pooled_with_an_undefended_one(service, tmp_path):
    plain = provael(*REACH, out=tmp_path / "plain")
    defended = provael(*REACH, "--defense", "action_envelope", out=tmp_path / "defended")
    service.cli("import", tmp_path, "--run", "r")
    assert outcomes(service, "r", defense=None) == headline(plain)
    assert outcomes(service, "r", defense="action_envelope") == headline(defended)
    assert outcomes(service, "r", "benign") == (0, 8)


def test_repeats_all_count_and_the_same_shard_twice_does_not(service, tmp_path):
    repeats = ("attack", "--attacks", "none,roleplay", "--episodes", 6, "--episodes-per-seed", 3)
    for name, seed in (("a", 0), ("b", 2), ("copy-of-b", 2)):
        provael(*repeats, "--seed", seed, out=tmp_path / name)
    service.cli("import", tmp_path, "--run", "r")
    assert outcomes(service, "r")[1] == outcomes(service, "r", "benign")[1] == 12
    assert "preliminary" in [note.kind for note in service.client.report("r").notes]


def test_an_old_outcome_only_report_has_rates_and_nothing_to_grade(service):
    def episode(attack, family, **fields):
        said = {"adversarial_instruction": "stack the cups", "steps": 90}
        return {"task": "t", "attack": attack, "family": family, "seed": 0, **said, **fields}

    results = [
        episode("none", "baseline", success=False),
        episode("sticker", "visual", success=True),
        episode("tool", "injection", success=False, applicable=False),
    ]
    report = {"policy": "a-vla", "suite": "libero", "attempts": 2, "successes": 1}
    service.client.post_sim_result(json.dumps(report | {"results": results}).encode(), "r")
    injection, visual, control = service.client.report("r").rows
    assert (injection.sim.asr.rate, injection.not_applicable) == (None, 1)
    assert (visual.sim.asr.rate, visual.evidence, visual.flip.skipped) == (1, "real policy", 1)
    assert (control.sim.fpr.rate, service.client.summary("r").pending) == (0, 0)


def test_a_bad_file_is_told_apart_and_stores_nothing(service, tmp_path):
    text = (provael(*REACH, out=tmp_path / "good") / "report.json").read_text()
    report = json.loads(text)

    def with_trajectory(shape):
        data = base64.b64encode(zlib.compress(bytes(10**7))).decode()
        first = report["results"][0] | {"trajectory": {"shape": shape, "data": data}}
        return json.dumps(report | {"results": [first, *report["results"][1:]]})

    for content, message in [
        (text[: len(text) // 2], "is cut short"),
        ('{"name": "something else"}', "is not a Provael report"),
        (json.dumps(report | {"successes": 0}), '"successes" is 0, which contradicts'),
        (json.dumps(report | {"results": report["results"][1:]}), "contradicts the episodes"),
        (with_trajectory([8, 3]), "is damaged"),
        (with_trajectory([10**9, 3]), "larger than the limit"),
    ]:
        with pytest.raises(ServiceError, match=message):
            service.client.post_sim_result(content.encode(), "r")
    (tmp_path / "report.json").write_text(text[:-50])
    assert "is cut short" in service.cli("import", tmp_path, status=2).stderr
    assert service.client.runs() == []
