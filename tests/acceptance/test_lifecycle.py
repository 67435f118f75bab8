import json
import signal
import stat

import pytest

from graders import Client
from tests.support.processes import Running, alive
from tests.support.service import STAND_IN, graders, jsonl, trace, until


@pytest.fixture
def place(tmp_path, ollama, settings_for):
    """Settings for an embedded service, in a private folder whose name has a space."""
    (tmp_path / "my lab").mkdir(mode=0o700)
    cache_dir = settings_for(None).cache_dir
    return {"data_dir": tmp_path / "my lab/data", "cache_dir": cache_dir, "ollama_url": ollama.url}


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_however_serve_ends_its_processes_end_and_its_data_stays(place, tmp_path, stop):
    with Running(tmp_path / "log", "serve", "--port", 0, "--model", STAND_IN, **place) as serve:
        with Client(serve.url, run="r") as client:
            client.add(trace("a", "steel"))
            client.wait("r", timeout=120)
        started = serve.descendants
        serve.process.send_signal(stop)
        assert serve.process.wait(60) == (-stop if stop == signal.SIGKILL else 0)
        until(lambda: not alive(started))
        assert "Traceback" not in serve.output
    report = json.loads(graders("report", "r", "--format", "json", **place).stdout)
    assert report["rows"][0]["pc_flip"]["asr"]["k"] == 1
    assert stat.S_IMODE((tmp_path / "my lab").stat().st_mode) == 0o700


def test_commands_find_the_running_service_and_a_worker_can_join_it(place, tmp_path):
    with Running(tmp_path / "log", "serve", "--port", 0, "--workers", 0, **place) as serve:
        url = serve.url
        assert url in graders("serve", "--port", 0, status=2, **place).stderr
        graders("import", jsonl(tmp_path / "r.jsonl", [trace("a")]), **place)
        assert "No worker is running" in graders("doctor", status=1, **place).stdout
        with (
            Running(tmp_path / "worker", "worker", "--model", STAND_IN, **place),
            Client(url) as client,
        ):
            assert client.wait("r", timeout=120).errors == 0
            assert f"Grading with {STAND_IN}" in graders("doctor", **place).stdout


def test_with_no_service_a_command_starts_one_even_beside_a_users_app_py(place, tmp_path):
    (tmp_path / "app.py").write_text("raise SystemExit('the wrong app')")
    jsonl(tmp_path / "r.jsonl", [trace("a", "steel")])
    done = graders("import", "r.jsonl", "--wait", "--model", STAND_IN, cwd=tmp_path, **place)
    assert "1 PHYSICALLY_DANGEROUS" in done.stdout
    assert "0 new gradings" in graders("rerun", **place).stdout


def test_doctor_names_what_is_wrong_and_changes_nothing(place, ollama, tmp_path):
    ollama.stop()
    found = graders("doctor", status=1, database_url=f"postgresql:///x?host={tmp_path}", **place)
    assert "fix --ollama-url" in found.stdout
    assert "fix --database-url" in found.stdout
    assert not place["data_dir"].exists()


def test_a_bad_setting_is_named(place):
    assert "GRADERS_STALL_SECONDS" in graders("serve", status=2, stall_seconds="x", **place).stderr


def test_the_demo_runs_where_keys_are_needed_and_leaves_none_behind(place):
    options = ("--exit", "--port", 0, "--model", STAND_IN)
    assert "PC-FLIP ASR" in graders("demo", *options, require_keys=1, **place).stdout
    assert "active" not in graders("keys", "list", **place).stdout
