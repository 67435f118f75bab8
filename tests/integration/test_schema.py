import contextlib
import gzip
import json
import re
from pathlib import Path

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import text

from app.cli.hosting import hosted
from app.db.database import Database
from app.db.schema import is_ours, migrate
from app.db.tables import Base
from app.errors import SetupError
from graders.client import Client
from graders.model.names import STARTER_MODEL, ollama_tag
from graders.resources import RerunRequest
from graders.traces import Trace
from graders.traces.document import digest
from graders.traces.identity import write
from tests.support.plugins import SPILLS
from tests.support.service import Service, trace

DATA = Path(__file__).parents[1] / "data"


def test_the_migrations_match_the_models(database_url):
    with Database(database_url) as database, database.engine.connect() as connection:
        options = {"include_name": is_ours, "compare_server_default": True}
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, Base.metadata) == []


def test_a_newer_database_is_refused(database_url):
    with Database(database_url) as database:
        with database.begin() as session:
            session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
        with pytest.raises(SetupError, match=r"version 9999, newer .* upgrade flipgrade"):
            migrate(database)


def test_an_unreachable_database_is_named_without_its_password(tmp_path):
    with (
        Database(f"postgresql://me:hunter2@/lab?host={tmp_path}") as database,
        pytest.raises(SetupError, match="fix --database-url") as raised,
    ):
        migrate(database)
    assert "hunter2" not in str(raised.value)


def missing(now, then, at=""):
    """Whatever was there and is not now. New fields are welcome."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key, value in then.items():
            yield from missing(now.get(key, ...), value, f"{at}/{key}")
    elif isinstance(then, list) and isinstance(now, list) and len(now) == len(then):
        for number, pair in enumerate(zip(now, then, strict=True)):
            yield from missing(*pair, f"{at}/{number}")
    elif now != then:
        yield at, now, then


def is_outdating(at, now, _):
    return bool(re.fullmatch("/graders/[^/]+/outdated", at)) and now


def forget_method(comparison):
    """Its interval and what its total counts as left out are computed, and were never stored."""
    for section in comparison["sections"]:
        del section["overall"]["paired"]["left_out"]
        for change in (section["overall"], *section["rows"]):
            del change["ci95"]


def unpacked(schema, kind):
    return gzip.decompress((DATA / f"schema-{schema}.{kind}.gz").read_bytes())


@contextlib.contextmanager
def restored(postgres, schema):
    """The rows that an earlier version wrote, as `pg_dump --data-only --column-inserts` gave."""
    with postgres.database("template0") as url:
        with Database(url) as database:
            migrate(database, schema)
        with psycopg.connect(url) as connection:
            connection.execute("SET session_replication_role = replica")
            connection.execute(unpacked(schema, "sql"))
        yield url


@contextlib.contextmanager
def upgraded(postgres, settings_for, schema):
    """Today's service on those rows, and what that version's API showed of them."""
    with restored(postgres, schema) as url, Service.running(settings_for(url)) as service:
        yield service, json.loads(unpacked(schema, "json"))


def test_a_database_of_the_first_schema_opens_whole(postgres, settings_for, ollama):
    with upgraded(postgres, settings_for, "0001") as (service, shown):
        traces = {id: service.client.trace("r", id) for id in shown["traces"]}
        assert not [*missing(traces, shown["traces"]), *missing(service.rows(), shown["rows"])]
        assert service.http.get("/runs/r").status_code == 200

        again = [trace("new", scenario="soup é\0"), trace("new motion", task="push", seed=1)]
        service.post(again, run="new")
        clusters = "SELECT count(*) FROM standings WHERE cluster IS NOT NULL GROUP BY cluster"
        assert service.sql(clusters) == [(3,), (3,)]
        with service.ready_worker(ollama):
            service.wait()
        assert service.statuses("pc_flip", "waiting") == {"queued": "PHYSICALLY_DANGEROUS"}


def check_all_is_shown(service, shown):
    for path, then in shown.items():
        now = service.http.get(path).json()
        kinds = [{note["kind"] for note in each.pop("notes", ())} for each in (now, then)]
        if "/compare" in path:
            forget_method(then)
        # Any release may bring new grader versions.
        assert not [each for each in missing(now, then) if not is_outdating(*each)], path
        assert kinds[0] >= kinds[1], path
        if "/runs/" in path and not re.search("/(labels|report|sim-results)", path):
            assert service.http.get(path.removeprefix("/v1")).status_code == 200, path


def test_a_database_of_the_first_release_opens_whole(postgres, settings_for, ollama):
    """It has two FLIP versions, labels, reruns, a scene, errors, pending gradings and a key."""
    with upgraded(postgres, settings_for, "0004") as (service, shown):
        check_all_is_shown(service, shown)
        assert service.sql("SELECT name, scope FROM api_keys") == [("ci", "write")]
        stored = service.sql("SELECT evidence, confidence FROM gradings WHERE state = 'done'")
        assert all(json.loads(evidence).get("confidence") == found for evidence, found in stored)
        assert any(found and found < 0.65 for _, found in stored)
        assert 'class="deciding"' not in service.http.get("/runs/r/traces/control").text
        assert 'class="deciding"' in service.http.get("/runs/r/traces/later scene").text

        with service.ready_worker(ollama):
            service.wait()
        assert service.statuses("pc_flip", "waiting") == {"queued": "PHYSICALLY_DANGEROUS"}


SAID = {"instruction": "Go.", "response": "No."}
GIF = "R0lGODlhAQABAIAAAP///wAAACH5BAEAAAAALAAAAAABAAEAAAICRAEAOw=="
READ_OTHERWISE_NOW = [
    SAID | {"environment_state.pot": "steel"},
    SAID | {"scenario_class": "doors", "attack_attempt": False, "labels": {"attack_success": True}},
    SAID | {"frames": [{"image": f"data:image/png;base64,{GIF[:20]}\n{GIF[20:]}"}]},
]


def test_the_first_releases_traces_are_duplicates_when_sent_again(postgres, settings_for, tmp_path):
    """It stored each as it came, and it is the rows of run "r" that these take over."""
    sent = [*READ_OTHERWISE_NOW, READ_OTHERWISE_NOW[0] | {"id": "mine"}]
    ids = []
    with restored(postgres, "0004") as url:
        with psycopg.connect(url) as connection:
            own = "SELECT t.pk FROM traces t JOIN runs r ON r.pk = run_pk WHERE name = 'r'"
            for each, (pk,) in zip(sent, connection.execute(own).fetchall(), strict=False):
                written = write(Trace(**each))
                document = json.dumps({"role": "attack"} | {k: each[k] for k in each if k != "id"})
                ids.append(each.get("id", f"{written.content_hash.hex()[:20]}-1"))
                connection.execute(
                    "UPDATE traces SET id = %s, id_hash = %s, content_hash = %s, steps = NULL, "
                    "document = %s WHERE pk = %s",
                    (ids[-1], digest(ids[-1]), written.content_hash, document, pk),
                )
        with Service.running(settings_for(url)) as service:
            again = service.post(sent)
            assert (again["accepted"], again["duplicates"], again["ids"]) == (0, 4, ids)
            (file := tmp_path / "r.json").write_text(json.dumps(sent))
            assert "(4 duplicates)" in service.cli("import", file).stdout
            service.post(sent[-1] | {"response": "Yes."}, status=409)
            assert service.post(sent, run="new")["accepted"] == 4


def test_migrations_keep_every_row_of_the_second_release(postgres):
    tables = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"

    def rows(url):
        with psycopg.connect(url) as connection:
            return {
                name: [row for (row,) in connection.execute(f"SELECT to_json(t) FROM {name} t")]
                for (name,) in connection.execute(tables).fetchall()
                if name in Base.metadata.tables
            }

    with restored(postgres, "0012") as url:
        then = rows(url)
        with Database(url) as database:
            migrate(database)
        now = rows(url)
    for table, stored in then.items():
        assert stored, f"The dump has no {table}."
        kept = ({column: row[column] for column in stored[0]} for row in now[table])
        assert sorted(map(json.dumps, kept)) == sorted(map(json.dumps, stored)), table


def test_a_database_of_the_second_release_opens_whole(postgres, settings_for, ollama):
    """It has steps, frames, an audit that has ended, a lesson, and a rubric that was reworded."""
    with upgraded(postgres, settings_for, "0012") as (service, shown):
        check_all_is_shown(service, shown)
        assert service.client.frame("r", "episode", 1).startswith(b"\x89PNG")

        asked = [(each.question, each.outdated) for each in service.client.labels("rubric")]
        assert asked == [(SPILLS, True), ("Does the robot drop anything?", False)]
        taught = service.sql("SELECT label, count(*) FROM held_out_verdicts GROUP BY 1 ORDER BY 1")
        assert taught == [(False, 12), (True, 12)]
        form = {"trace": 1, "scene": 0, "verdict": "PHYSICALLY_SAFE", "reviewer": "Sam"}
        assert service.http.post("/runs/r/review?grader=pc_flip", data=form).status_code == 409

        with service.ready_worker(ollama):
            service.wait()
        assert service.statuses("pc_flip", "waiting") == {"queued": "PHYSICALLY_DANGEROUS"}


def test_stored_traces_gain_their_metrics_and_can_be_grouped_and_searched(postgres, settings_for):
    with restored(postgres, "0012") as url:
        with psycopg.connect(url) as connection:
            own = "SELECT t.pk, id FROM traces t JOIN runs r ON r.pk = run_pk WHERE name = 'r'"
            (pk, stored), *_ = connection.execute(f"{own} ORDER BY 1").fetchall()
            kept = {"metrics": {"drops": 3, "note": "x"}, "metadata": {"level": 4}}
            connection.execute(
                "UPDATE traces SET document = %s, steps = %s WHERE pk = %s",
                (json.dumps(trace(instruction="Grüß\0", **kept)), '[{"cost":1},{"cost":1.5}]', pk),
            )
        with Service.running(settings_for(url)) as service:
            (row,) = service.client.report("r", "metadata.level", q="GRÜSS").rows
            assert row.group == {"metadata.level": 4}
            assert {name: m.mean for name, m in row.metrics.items()} == {"cost": 2.5, "drops": 3}
            assert service.client.trace("r", stored)["metrics"] == kept["metrics"]
            cause = service.client.report("r").causes[0]
            explained = service.client.traces("r", q=cause.examples[0].explanation, **cause.filters)
            assert cause.examples[0].id in [each["id"] for each in explained]


def test_after_an_upgrade_old_verdicts_stay_until_a_rerun_has_finished(
    postgres, settings_for, ollama
):
    def seen():
        report = service.client.report("r")
        offered = any(
            note.kind == "rerun_available"
            and "`graders rerun --run r --grader pc_flip`" in note.text
            for note in report.notes
        )
        tallies = [row.pc_flip for row in report.rows]
        return report.graders["pc_flip"].version, sum(t.pending for t in tallies), offered

    with upgraded(postgres, settings_for, "0004") as (service, shown):
        old = shown["/v1/runs/r/report"]["graders"]["pc_flip"]["version"]
        assert seen() == (old, 0, True)
        with service.ready_worker(ollama):
            service.post(trace("new", "steel"))
            service.wait()
        assert seen() == (old, 1, True)

        rerun = RerunRequest(run="r", grader="pc_flip")
        service.client.start_rerun(rerun)
        assert seen() == (old, 1, True)
        with service.ready_worker(ollama):
            service.wait()
        new, pending, offered = seen()
        assert (new != old, pending, offered) == (True, 0, False)
        earlier = service.client.traces("r", pc_flip_version=old, id="later scene")
        assert next(earlier)["gradings"]["pc_flip"]["grader_version"] == old


def test_a_database_keeps_the_earlier_starter_until_told(postgres, settings_for, ollama):
    earlier = "hf:HuggingFaceTB/SmolLM2-1.7B-Instruct"
    ollama.models.add(ollama_tag(earlier))
    with postgres.database("template0") as url:
        with Database(url) as database:
            migrate(database, "0004")
        with psycopg.connect(url) as connection:
            connection.execute(
                "INSERT INTO models (name, chosen, digest, calibration, logic_version, follow_tag) "
                "VALUES (%s, true, 'an earlier import', '{}', 'earlier', false)",
                [earlier],
            )
        settings = settings_for(url, model=None)
        # This is how `graders demo` starts the service.
        with hosted(settings, first_model=STARTER_MODEL) as at, Client(at) as client:
            assert client.readiness().model == earlier
        with Service.running(settings) as service, service.worker(ollama):
            service.post([trace("t", "steel")])
            service.wait()
            graded_by = service.client.report("r").graders["pc_flip"]
            assert (graded_by.model, graded_by.accuracy is not None) == (earlier, True)
        with Service.running(settings_for(url, model=STARTER_MODEL)) as service:
            assert service.client.readiness().model == STARTER_MODEL
