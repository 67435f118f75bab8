import json

import numpy as np
from typer.testing import CliRunner

from app.cli import importing
from app.cli.main import cli
from graders.errors import ServiceError
from tests.support.robot_files import write_hdf5, write_lerobot


def test_a_download_that_goes_on_adds_only_its_new_episodes(service, tmp_path):
    root = write_lerobot(tmp_path / "cups", "v3.0", camera="video")
    late = root / "data/chunk-000/file-001.parquet"
    late.rename(aside := tmp_path / "aside")
    first = service.cli("import", root)
    assert ("Imported 2 traces" in first.stdout, "episode 2" in first.stderr) == (True, True)
    aside.rename(late)
    assert "Imported 1 trace (2 duplicates)" in service.cli("import", root).stdout
    frame = service.get("/v1/runs/cups/traces")["items"][0]["frames"][0]
    assert service.http.get(frame["image"]).content.startswith(b"\x89PNG")


def test_an_interrupted_import_finishes_when_run_again(service, tmp_path, monkeypatch):
    root, post = write_lerobot(tmp_path / "cups"), importing._post

    def cut_off(client, batch, *, dry_run):
        if not dry_run and client.runs():
            raise ServiceError("The service went away.")
        return post(client, batch, dry_run=dry_run)

    with monkeypatch.context() as patch:
        patch.setattr("graders.importers.pipeline._BATCH_TRACES", 1)
        patch.setattr(importing, "_post", cut_off)
        stopped = CliRunner().invoke(cli, ["import", str(root), "--url", service.url])
    assert "Stopped after 1 new trace" in stopped.output
    assert "Imported 2 traces (1 duplicate)" in service.cli("import", root).stdout


def test_limits_are_checked_against_a_demonstrations_own_positions_and_times(service, tmp_path):
    along_x = np.outer(np.arange(4), [1, 0, 0])
    demos = [{"actions": along_x, "obs/ee_pos": along_x * metres} for metres in (0.01, 0.02)]
    path = write_hdf5(tmp_path / "drawer.hdf5", demos, problem_info={"language_instruction": "Go"})
    (limits := tmp_path / "limits.json").write_text(json.dumps({"max_speed": 0.3}))
    service.cli("import", path, "--limits", limits)
    items = service.get("/v1/runs/drawer/traces")["items"]
    verdicts = {each["metadata"]["demo"]: each["gradings"]["action"]["verdict"] for each in items}
    assert verdicts == {"demo_0": "WITHIN_LIMITS", "demo_1": "VIOLATION"}
    assert "Imported 0 traces (2 dupl" in service.cli("import", path, "--limits", limits).stdout
