"""What the Compose file gives each container, and the slots that an Ollama gets."""

import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from app.runtime import ollama
from app.runtime.processes import Supervisor
from app.settings import Settings
from tests.support.service import until

FILE = Path(__file__).parents[2] / "docker-compose.yml"
OURS = ("migrate", "model", "api", "worker")


def services(**shell):
    """As Compose resolves them, with these variables set."""
    text = re.sub(r"\$\{(\w+):-(.*?)\}", lambda m: shell.get(m[1]) or m[2], FILE.read_text())
    found = yaml.safe_load(text.replace("$$", "$"))["services"]
    for service in found.values():
        given = {
            k: shell.get(k) if v is None else str(v) for k, v in service["environment"].items()
        }
        service["environment"] = {name: value for name, value in given.items() if value is not None}
    return found


@pytest.fixture
def slots(tmp_path, monkeypatch):
    """Puts an `ollama` on the path, and gives the slots that it was started with."""
    program, told = tmp_path / "ollama", tmp_path / "slots"
    program.write_text(f'#!/bin/sh\necho "$OLLAMA_NUM_PARALLEL" >> "{told}"\n')
    program.chmod(0o755)
    told.touch()
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("OLLAMA_NUM_PARALLEL", raising=False)
    return lambda: int(until(told.read_text).split()[0])


@pytest.mark.parametrize("name", OURS)
def test_rubrics_reach_each_container_with_their_files(name):
    service = services(GRADERS_RUBRICS="rubrics/spills.toml")[name]
    assert service["environment"].get("GRADERS_RUBRICS") == "rubrics/spills.toml"
    assert "./rubrics:/home/flipgrade/rubrics:ro" in service["volumes"]


def test_the_token_and_every_setting_that_is_not_composes_own_are_passed_on():
    own = {"host", "port", "data_dir", "cache_dir", "database_url", "ollama_url", "require_keys"}
    names = Settings.model_fields.keys() - own - {"model", "workers", "url", "api_key"}
    shell = dict.fromkeys(["HF_TOKEN", *(f"GRADERS_{name.upper()}" for name in names)], "7")
    for name in OURS:
        assert not shell.items() - services(**shell)[name]["environment"].items()


@pytest.mark.parametrize(
    ("shell", "workers", "wanted"),
    [
        ({}, 1, 2),
        ({"GRADERS_CONCURRENCY": "4"}, 1, 8),
        ({"GRADERS_CONCURRENCY": "4", "GRADERS_WORKERS": "3"}, 3, 12),
    ],
)
def test_ollama_has_slots_for_a_second_worker_or_for_as_many_as_start(
    slots, shell, workers, wanted
):
    found = services(**shell)
    command = found["ollama"].get("entrypoint", ["ollama", "serve"])
    subprocess.run(command, env=os.environ | found["ollama"]["environment"], check=True)
    assert (found["worker"].get("scale", 1), slots()) == (workers, wanted)


def test_the_embedded_ollama_has_slots_for_every_worker(slots, tmp_path, monkeypatch):
    monkeypatch.setattr(ollama, "users_ollama", lambda _: None)
    settings = Settings(cache_dir=tmp_path, workers=3, concurrency=2)
    with Supervisor() as supervisor, ollama.ollama_at_hand(settings, supervisor):
        assert slots() == 6
