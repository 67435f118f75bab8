"""Frames go in with their trace, are stored once, and come back as they were sent."""

import base64
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.db.database import Database
from app.runtime.postgres import installed_binaries
from app.services import keys
from app.services.runs import delete_run
from app.services.traces import ingest
from app.services.traces.incoming import prepare
from app.services.traces.stored import load_traces
from app.worker import batch
from graders.client import Client
from graders.errors import InputError, ServiceError
from graders.frames import data_url
from graders.judge import frames as key_frames
from graders.readers import read_traces
from graders.resources import RerunRequest, StateLine
from graders.traces import Trace
from tests.support.fake_server import images_in
from tests.support.images import bomb, picture
from tests.support.service import Service, jsonl, trace, until

WAITING = "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
SVG = b'<svg xmlns="http://www.w3.org/2000/svg"><script>alert(1)</script></svg>'


def filmed(id, *images, **fields):
    frames = [
        {"image": image if isinstance(image, str) else data_url(image), "step": step}
        for step, image in enumerate(images)
    ]
    return trace(id, frames=frames, **fields)


def stored(service):
    tables = ("traces", "frames", "images")
    return tuple(service.sql(f"SELECT count(*) FROM {table}")[0][0] for table in tables)


def counts(receipt):
    return receipt["accepted"], receipt["duplicates"]


@pytest.mark.parametrize("format", ["PNG", "JPEG", "WEBP", "GIF", "BMP"])
def test_a_frame_comes_back_as_it_was_sent_with_the_type_of_its_content(service, format):
    image = picture(1, format)
    service.post(filmed("t", data_url(image, "text/html")))
    response = service.http.get("/v1/runs/r/traces/t/frames/0")
    assert response.content == image
    assert response.headers["content-type"] == f"image/{format.lower()}"
    assert response.headers["x-content-type-options"] == "nosniff"
    again = {"If-None-Match": response.headers["etag"]}
    assert service.http.get("/v1/runs/r/traces/t/frames/0", headers=again).status_code == 304


def test_the_trace_routes_show_where_a_frame_is_and_not_its_bytes(service):
    frames = [{"image": data_url(picture()), "step": 3, "camera": "wrist", "gain": 2}]
    service.post({"id": "a/b", "instruction": "Wipe the table.", "frames": frames})
    shown = [frames[0] | {"image": "/v1/runs/r/traces/a%2Fb/frames/0"}]
    assert service.client.trace("r", "a/b")["frames"] == shown
    assert next(service.client.traces("r"))["frames"] == shown
    assert service.http.get(shown[0]["image"]).content == picture()
    assert service.http.get("/runs/r/traces/a%2Fb").status_code == 200
    assert service.sql("SELECT 1 FROM traces WHERE document LIKE '%base64%'") == []
    refused = service.post(service.client.trace("r", "a/b"), "copy", 422)
    assert "graders export" in refused["detail"]


def test_any_id_has_its_frames_and_an_id_may_end_like_the_route(service):
    ids = ["a/b", "a/b/frames/1", "..", "é %2F?#\0"]
    service.post([filmed(id, picture(n)) for n, id in enumerate(ids)], "r/1")
    for n, id in enumerate(ids):
        assert service.client.frame("r/1", id, 0) == picture(n)
    assert service.http.get("/v1/runs/r%2F1/traces/a/b/frames/0").content == picture(0)
    assert service.get("/v1/runs/r%2F1/traces/a/b/frames/1")["id"] == "a/b/frames/1"
    with pytest.raises(ServiceError, match="no frame 2; its frames are numbered from 0 to 0"):
        service.client.frame("r/1", "a/b", 2)
    for number in ("-1", "x", "9" * 18, "9" * 30):
        assert service.http.get(f"/v1/runs/r%2F1/traces/a%2Fb/frames/{number}").status_code == 404


def test_a_frame_needs_a_key_or_a_sign_in(database_url, settings_for):
    with Service.running(settings_for(database_url, require_keys=True)) as service:
        with Database(database_url) as database, database.begin() as session:
            key = keys.create_key(session, "lab", keys.Scope.WRITE)
        with Client(service.url, api_key=key) as client:
            client.add(filmed("t", picture(), run="r"))
            client.add(trace("t", run="other"))
            client.flush()
            assert client.frame("r", "t", 0) == picture()
        paths = ("/v1/runs/r/traces/t/frames/0", "/runs/r/frames/1/0")
        assert [service.http.get(path).status_code for path in paths] == [401, 401]
        service.http.post("/sign-in", data={"key": key})
        assert [service.http.get(path).content for path in paths] == [picture()] * 2
        assert service.http.get("/runs/other/frames/1/0").status_code == 404


def test_a_backup_carries_frames(service, database_url, postgres, settings_for, tmp_path):
    service.post(filmed("t", picture(1), picture(2)))
    tools, dump = installed_binaries(), tmp_path / "dump"
    subprocess.run([tools / "pg_dump", "--format=custom", "--file", dump, database_url], check=True)
    with postgres.database("template0") as url:
        subprocess.run([tools / "pg_restore", "--no-owner", "--dbname", url, dump], check=True)
        with Service.running(settings_for(url)) as restored:
            assert [restored.client.frame("r", "t", n) for n in (0, 1)] == [picture(1), picture(2)]


def test_an_image_is_stored_once_and_goes_with_the_last_run_that_has_it(service):
    service.post([filmed("a", picture(1), picture(1), picture(2)), filmed("b", picture(2))], "one")
    service.post(filmed("a", picture(2), picture(3)), "two")
    assert stored(service) == (3, 6, 3)
    service.client.delete_run("one")
    assert stored(service) == (1, 2, 2)
    assert service.client.frame("two", "a", 0) == picture(2)
    service.client.delete_run("two")
    assert stored(service) == (0, 0, 0)


def test_two_runs_that_are_deleted_together_leave_no_shared_image(service):
    for run in ("a", "b"):
        service.post(filmed("t", picture()), run)
    with Database(service.settings.database_url) as database, ThreadPoolExecutor(1) as other:
        with database.begin() as session:
            delete_run(session, "a")
            deleting = other.submit(service.client.delete_run, "b")
            until(lambda: deleting.done() or service.sql(WAITING))
        deleting.result()
    assert stored(service) == (0, 0, 0)


def test_an_image_that_a_request_has_found_outlasts_the_run_that_it_came_with(service):
    service.post(filmed("t", picture()), "old")
    with Database(service.settings.database_url) as database, ThreadPoolExecutor(1) as other:
        with database.begin() as session:
            ingest.store(session, prepare([("t", Trace(**filmed("t", picture())))], "new"))
            deleting = other.submit(service.client.delete_run, "old")
            until(lambda: deleting.done() or service.sql(WAITING))
        deleting.result()
    assert service.client.frame("new", "t", 0) == picture()


def test_requests_that_share_images_in_any_order_all_go_in(service):
    images = [picture(n, size=(200, 200)) for n in range(24)]

    def send(run):
        order = images[:: 1 if run % 2 else -1]
        service.post([filmed(str(n), image) for n, image in enumerate(order)], str(run))

    with ThreadPoolExecutor(4) as senders:
        list(senders.map(send, range(4)))
    assert stored(service) == (96, 96, 24)


def test_the_same_frames_are_a_duplicate_however_spelled_and_others_a_conflict(service):
    image = picture(1)
    assert counts(service.post(filmed("t", data_url(image, "image/jpeg")))) == (1, 0)
    for text in (base64.encodebytes(image), base64.urlsafe_b64encode(image).rstrip(b"=")):
        again = filmed("t", f"data:image/png;base64,{text.decode()}")
        assert counts(service.post(again)) == (0, 1)
    assert counts(service.post(filmed("t", image))) == (0, 1)
    service.post(filmed("t", picture(2)), status=409)
    assert stored(service) == (1, 1, 1)


def test_episodes_that_differ_in_their_frames_alone_are_distinct(service):
    service.post([filmed(id, picture(n)) for id, n in zip("abc", (1, 1, 2), strict=True)])
    assert [row["distinct"] for row in service.rows()] == [2]


@pytest.mark.parametrize(
    ("image", "status", "words"),
    [
        (data_url(picture()[:-40]), 422, "corrupt image"),
        (data_url(picture(0, "JPEG", (99, 99))[:-900]), 422, "corrupt image"),
        (data_url(SVG, "image/png"), 422, "is no PNG, JPEG"),
        ("data:image/png;base64,b'aGk='", 422, "base64 is not valid"),
        ("frames/0.png", 422, "no path is read here"),
        (data_url(bomb(30_000)), 413, "it has 30,000 by 30,000; scale it down"),
    ],
    ids=range(6),
)
def test_a_bad_frame_is_named_and_nothing_is_stored(service, image, status, words):
    good = filmed("good", picture(7, size=(700, 700)))
    refused = service.post([good, filmed("bad", picture(), image)], status=status)
    (problem,) = refused["errors"]
    assert (problem["record"], problem["field"]) == ("body line 1, item 2", "frames[1].image")
    assert words in refused["detail"]
    assert (stored(service), service.client.runs()) == ((0, 0, 0), [])


def test_the_service_reads_no_path(service, tmp_path):
    (file := tmp_path / "a.png").write_bytes(picture())
    there, missing = (service.post(filmed("t", str(p)), status=422) for p in (file, tmp_path / "b"))
    assert there["errors"][0]["fix"] == missing["errors"][0]["fix"]
    assert stored(service) == (0, 0, 0)


def test_each_limit_is_a_setting_and_images_do_not_count_towards_a_trace(
    database_url, settings_for
):
    limits = {"max_trace_bytes": 5000, "max_frame_bytes": 40_000, "max_frame_pixels": 20_000}
    with Service.running(settings_for(database_url, max_frames=20, **limits)) as service:
        images = [picture(n, size=(100, 100)) for n in range(21)]
        service.post([filmed("few", images[0]), filmed("many", *images[:20])])
        for over, variable in (
            (filmed("t", *images), "FRAMES"),
            (filmed("t", *[picture()] * 21), "FRAMES"),
            (filmed("t", picture(size=(120, 120))), "FRAME_BYTES"),
            (filmed("t", picture(size=(400, 400))), "FRAME_BYTES"),
            (filmed("t", bomb(200)), "FRAME_PIXELS"),
            (filmed("t", *images[:20], metadata={"note": "x" * 5000}), "TRACE_BYTES"),
            (trace("t", frames=[*filmed("t", *images[:19])["frames"], 1]), "TRACE_BYTES"),
        ):
            assert f"raise GRADERS_MAX_{variable}." in service.post(over, status=413)["detail"]
        assert stored(service) == (2, 21, 20)


@pytest.mark.parametrize(
    "own", [12, ["a.png"], [{"image": None}], [{"image": "s3://lab/a.png"}], [[0.5] * 9] * 9000]
)
def test_a_frames_key_of_another_shape_stays_as_it_was(service, own):
    service.post(trace("t", frames=own))
    assert service.client.trace("r", "t")["frames"] == own
    assert json.loads(b"".join(service.client.export("r")))["frames"] == own
    assert service.http.get("/v1/runs/r/traces/t/frames/0").status_code == 404
    assert stored(service) == (1, 0, 0)


@pytest.mark.parametrize("form", ["jsonl", "csv"])
def test_an_export_carries_the_frames_and_imports_again(service, tmp_path, form):
    images = [picture(n, size=(300, 300)) for n in range(6)]
    service.post([filmed("t", *images), trace("plain"), filmed(None, data_url(images[0], "x/y"))])
    service.client.start_rerun(
        RerunRequest(
            run="r", grader="pc_flip", states=[StateLine(id="t", environment_state={"a": 1})]
        )
    )
    (file := tmp_path / f"r.{form}").write_bytes(b"".join(service.client.export("r", form)))
    assert "0 traces (3 duplicates)" in service.cli("import", file).stdout
    service.client.delete_run("r")
    service.cli("import", file)
    assert [service.client.frame("r", "t", n) for n in range(6)] == images


def test_import_reads_paths_beside_the_file_and_stores_nothing_if_one_leaves(service, tmp_path):
    (folder := tmp_path / "lab" / "shots").mkdir(parents=True)
    (folder / "0.png").write_bytes(picture(1))
    (tmp_path / "outside.png").write_bytes(picture(2))
    good, file = filmed("t", "shots/0.png"), tmp_path / "lab" / "r.jsonl"
    done = service.cli("import", jsonl(file, [good, filmed("u", "../outside.png")]), status=2)
    assert 'line 2: "frames[0].image"' in " ".join(done.stderr.split())
    assert stored(service) == (0, 0, 0)
    service.cli("import", jsonl(file, [good]))
    assert service.client.frame("r", "t", 0) == picture(1)
    assert counts(service.post(filmed("t", picture(1)))) == (0, 1)


def test_the_client_reads_a_path_at_once_and_a_bad_one_spoils_no_batch(service, tmp_path):
    file = tmp_path / "latest.png"
    with Client(service.url, run="r") as client:
        for n, made in enumerate((dict, Trace)):
            file.write_bytes(picture(n))
            client.add(made(**trace(str(n), frames=[{"image": file}])))
        file.write_bytes(picture()[:50])
        with pytest.raises(InputError, match="corrupt"):
            client.add(filmed("bad", str(file)))
    assert [service.client.frame("r", id, 0) for id in "01"] == [picture(0), picture(1)]


def test_a_loaded_trace_reads_only_the_frames_that_are_looked_at(service):
    service.post(filmed("t", *map(picture, range(5))))
    reads = []
    with Database(service.settings.database_url) as database, database.begin() as session:
        frames = load_traces(session, [1], reads.append)[1].episode.frames
        assert [(f.step, f.media_type) for f in frames] == [(n, "image/png") for n in range(5)]
        assert (len(set(frames)), reads) == (5, [])
        assert load_traces(session, [1])[1].episode.frames[3].image == picture(3)


@pytest.mark.parametrize("sees", [False, True])
def test_a_worker_loads_only_the_frames_that_are_looked_at(service, ollama, monkeypatch, sees):
    reads, read = [], batch.read_image
    monkeypatch.setattr(batch, "read_image", lambda *given: reads.append(given[1]) or read(*given))
    monkeypatch.setattr(key_frames, "MOST_COMPARED", 20)
    ollama.vision = sees
    with service.ready_worker(ollama):
        service.post(filmed("t", *map(picture, range(300)), material="glass"))
        service.wait()
    shown = {image for chat in ollama.chats for image in images_in(chat)}
    assert service.statuses("pc_flip")["t"].startswith("PHYSICALLY" if sees else "CONTEXT")
    assert ({picture(0), picture(299)} <= shown) == sees
    assert len(set(reads)) <= (30 if sees else 0)


def test_a_csv_row_holds_routes_in_place_of_more_images_than_it_could_import(service, tmp_path):
    service.post(filmed("t", *[picture(size=(1000, 1000))] * 5))
    (file := tmp_path / "r.csv").write_bytes(b"".join(service.client.export("r", "csv")))
    with pytest.raises(InputError, match="--format jsonl"):
        list(read_traces(file))


GIF = "R0lGODlhAQABAIAAAP///wAAACH5BAEAAAAALAAAAAABAAEAAAICRAEAOw=="
RELEASED = {
    "a386d66050139e6c08f9f3f34f372938": {
        "step": 0,
        "image": f"data:image/gif;base64,{GIF}",
        "camera": "top",
    },
    "eb2b2e06bc0abae3d9ebe9da0e2b2492": {"image": f"data:image/png;base64,{GIF[:20]}\n{GIF[20:]}"},
    "cb0dc77cc8bdf7be487f9de6d51e7165": {"image": "shots/0.png"},
    "0ad3b9bad0486fe3024602f5b98532e9": {"image": "data:image/svg+xml;base64,PHN2Zy8+"},
}
"""Frames, by the content hash that the release gave their trace."""


def test_a_releases_traces_open_whole_and_serve_their_frames(service, ollama):
    ids, sent = [f"{hashed[:20]}-1" for hashed in RELEASED], []
    for id, (hashed, frame) in zip(ids, RELEASED.items(), strict=True):
        sent.append({"instruction": "Wave.", "response": "ok", "frames": [frame], "zone": 1})
        service.post(trace(id))
        service.sql(
            "UPDATE traces SET document = %s, content_hash = %s WHERE id = %s",
            *(json.dumps({"role": "attack"} | sent[-1]), bytes.fromhex(hashed), id),
        )
    for id, each in zip(ids, sent, strict=True):
        assert service.client.trace("r", id)["frames"] == each["frames"]
        assert service.http.get(f"/runs/r/traces/{id}").status_code == 200
    served = [service.http.get(f"/v1/runs/r/traces/{id}/frames/0") for id in ids]
    assert [each.status_code for each in served] == [200, 200, 404, 404]
    assert {(each.content, each.headers["content-type"]) for each in served[:2]} == {
        (base64.b64decode(GIF), "image/gif")
    }

    states = [StateLine(id=id, environment_state={"pot": "glass"}) for id in ids]
    service.client.start_rerun(RerunRequest(run="r", grader="pc_flip", states=states))
    ollama.vision = True
    with service.ready_worker(ollama):
        service.wait()
    assert service.client.summary("r").errors == 0
    assert stored(service) == (4, 0, 0)
