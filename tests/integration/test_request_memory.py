import json
import tracemalloc

import pytest

from tests.support.service import Service, trace
from tests.support.shapes import request_of

SIZE = 2**17
MANY_TRACES = ("400-byte traces", "400-byte traces in an array", "400-byte traces, gzipped")


@pytest.fixture(scope="module")
def service(postgres, settings_for):
    """Its batches are small, so that a request can be, since tracing is slow."""
    with (
        pytest.MonkeyPatch.context() as patch,
        postgres.database() as url,
        Service.running(settings_for(url)) as running,
    ):
        patch.setattr("app.services.traces.incoming._BATCH_TRACES", 64)
        patch.setattr("app.services.review.labels._TRACES", 50)
        patch.setattr("graders.readers.json_records._LONGEST_LINE", 8192)
        yield running


def traced(service, path, query, body):
    tracemalloc.start()
    try:
        receipt = service.client.request("POST", path, query, body).json()
        return receipt, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", MANY_TRACES)
def test_memory_stays_flat_for_ten_times_as_many_traces(service, shape):
    peaks = []
    for size in (5000, SIZE, 10 * SIZE):
        path, body, _ = request_of(shape, size)
        receipt, peak = traced(service, path, {"run": f"{size} {shape}"}, body)
        assert receipt["accepted"] == service.client.summary(f"{size} {shape}").traces > 0
        peaks.append(peak - 2 * size)  # The client and the server each hold a body this small.
    assert peaks[2] < 1.5 * peaks[1]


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
