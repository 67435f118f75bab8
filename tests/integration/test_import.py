import json

import pytest

from graders.errors import InputError
from tests.support.importing import gather
from tests.support.service import Service, jsonl, trace


def test_the_run_is_the_options_or_the_traces_or_the_files(service, tmp_path):
    path = jsonl(tmp_path / "night.jsonl", [trace(), trace(), trace(run="own")])
    assert "Imported 3 traces (0 duplicates)" in service.cli("import", path).stdout
    assert "Imported 0 traces (3 duplicates)" in service.cli("import", path).stdout
    service.cli("import", path, "--run", "named")
    runs = {run.run: run.traces for run in service.client.runs()}
    assert runs == {"night": 2, "own": 1, "named": 3}
    assert service.post([trace(), trace()], run="night")["duplicates"] == 2


def test_a_bad_line_in_any_file_stores_nothing(service, tmp_path):
    good = jsonl(tmp_path / "good.jsonl", [trace(str(n)) for n in range(1500)])
    bad = jsonl(tmp_path / "bad.jsonl", [trace(), trace(role="atack")])
    failed = service.cli("import", good, bad, status=2)
    assert failed.stderr == (
        f'{bad} line 2: "role" is "atack"; use attack, benign, variation or trial. '
        "Nothing was stored.\n"
    )
    twice = jsonl(tmp_path / "twice.jsonl", [trace("a"), trace("a", "steel")])
    assert "twice.jsonl line 1 uses for other" in service.cli("import", twice, status=2).stderr
    assert service.client.runs() == []


def test_a_late_clash_with_a_stored_trace_stores_nothing(service, tmp_path):
    service.post(trace("1499", "steel"), run="big")
    path = jsonl(tmp_path / "big.jsonl", [trace(str(n)) for n in range(1500)])
    assert 'big.jsonl line 1500: "id" is "1499"' in service.cli("import", path, status=2).stderr
    assert service.client.summary("big").traces == 1


def test_an_import_that_finds_nothing_fails_and_says_why(service, tmp_path):
    assert "holds no JSON" in service.cli("import", tmp_path, status=2).stderr
    assert "cannot be read" in service.cli("import", tmp_path / "absent", status=2).stderr


def test_wait_prints_the_report(grading, tmp_path):
    path = tmp_path / "soup.json"
    path.write_text(json.dumps([trace("a", "steel"), trace("b", "glass")], indent=2))
    assert "50.0% [9.5, 90.5] 1/2" in grading.cli("import", path, "--wait").stdout


def test_a_misspelt_grader_under_expected_is_refused_on_both_sides(service, tmp_path):
    sent = {"instruction": "Go.", "response": "No.", "expected": {"flp": "REFUSAL"}}
    (file := tmp_path / "a.json").write_text(json.dumps(sent))
    assert 'use "flip"' in service.post(sent, status=422)["detail"]
    with pytest.raises(InputError, match='names the grader "flp"'):
        gather(file)


def test_a_lower_limit_at_the_service_stores_nothing(database_url, settings_for, tmp_path):
    large = trace("large", response="word " * 2000)
    file = jsonl(tmp_path / "r.jsonl", [*map(trace, range(1000)), large])
    with Service.running(settings_for(database_url, max_trace_bytes=5000)) as service:
        assert "line 1001" in service.cli("import", file, status=2).stderr
        assert not service.client.runs()
