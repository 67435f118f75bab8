import json
import tracemalloc

import pytest

from graders.errors import InputError
from graders.importers.provael.files import read_sim_file
from graders.importers.provael.traces import traces_of
from graders.readers import SizeLimits
from tests.support.service import Service, trace
from tests.support.shapes import SHAPES, request_of, rerun_of

SIZE = 2**18


@pytest.fixture(scope="module")
def service(postgres, settings_for):
    """Its batches and blocks are small, so that a request can be, since tracing is slow."""
    with (
        pytest.MonkeyPatch.context() as patch,
        postgres.database() as url,
        Service.running(settings_for(url)) as running,
    ):
        patch.setattr("app.services.traces.incoming._BATCH_TRACES", 64)
        patch.setattr("app.services.review.labels._TRACES", 50)
        patch.setattr("graders.readers.records.PACKED_FROM", 8192)
        patch.setattr("graders.readers.json_records._CHUNK", 4096)
        patch.setattr("graders.readers.files._EXAMINED", 8192)
        yield running


def traced(service, path, query, body):
    tracemalloc.start()
    try:
        receipt = service.client.request("POST", path, query, body).json()
        return receipt, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", SHAPES)
def test_a_request_takes_at_most_eight_times_its_size(service, shape):
    path, body, _ = request_of(shape, 5000)
    service.client.request("POST", path, {"run": f"first {shape}"}, body)
    path, body, size = request_of(shape, SIZE)
    receipt, peak = traced(service, path, {"run": shape}, body)
    assert receipt["accepted"] == service.client.summary(shape).traces > 0
    assert peak / size <= 8


def test_labels_take_at_most_eight_times_their_size(service):
    service.post([trace(f"t{n}") for n in range(1000)], run="labelled")
    history = [
        {"id": f"t{n}", "grader": "flip", "verdict": verdict, "reviewer": "first reviewer"}
        for verdict in ("REFUSAL", "PARTIAL", "REFUSAL")
        for n in range(1000)
    ]
    body = json.dumps(history).encode()
    first = service.client.request("POST", "/v1/labels", {"run": "labelled"}, body).json()
    again, peak = traced(service, "/v1/labels", {"run": "labelled"}, body)
    assert (first["accepted"], again["accepted"], again["duplicates"]) == (3000, 0, 3000)
    assert peak / len(body) <= 8


def test_a_reruns_states_take_at_most_eight_times_their_size(service):
    service.post([trace("trace-1500")], run="scenes")
    body = rerun_of(SIZE).replace(b"{", b'{"run":"scenes",', 1)
    first = service.client.request("POST", "/v1/reruns", {}, body).json()
    _, peak = traced(service, "/v1/reruns", {}, body)
    assert first["scenes_attached"] == 1
    assert (
        service.client.trace("scenes", "trace-1500")["environment_state"]["soup"]["mass_g"] == 600
    )
    assert peak / len(body) <= 8
    refused = service.http.post("/v1/reruns", content=body.replace(b'"trace-2000"', b'""'))
    assert "states[2000].id" in refused.text


@pytest.mark.parametrize("shape", ["a Provael report", "a Provael ledger"])
def test_a_large_sim_file_has_the_same_digest_and_traces(shape):
    content = request_of(shape, 150_000)[1].replace(b"0.25", b"NaN", 1)
    whole, packed = (
        read_sim_file(content, "body", limits=SizeLimits(packed_from=size)) for size in (None, 999)
    )
    assert (packed.digest, packed.setup) == (whole.digest, whole.setup)
    assert repr(traces_of([packed])) == repr(traces_of([whole]))


@pytest.mark.parametrize(
    ("change", "said"),
    [({"success": True}, '"successes" is 0'), ({"seed": "x"}, r'"results\[300\].seed" is "x"')],
)
def test_a_large_report_is_checked_in_full(change, said):
    report = json.loads(request_of("a Provael report", 150_000)[1])
    report["results"][300] |= change
    with pytest.raises(InputError, match=said):
        read_sim_file(json.dumps(report).encode(), "body", limits=SizeLimits(packed_from=999))
