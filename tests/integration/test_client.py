import socket

import httpx
import numpy as np
import pytest

from graders import Client
from graders.errors import InputError, ServiceError
from tests.support.service import trace


@pytest.fixture
def nowhere():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}"


def test_it_batches_and_sends_the_rest_on_close(service):
    with Client(service.url, run="sim", batch_size=3) as client:
        ids = [client.add(trace(steps=[{"position": np.zeros(3)}])) for _ in range(4)]
        assert service.client.summary("sim").traces == 3
    assert [item["id"] for item in service.client.traces("sim")] == ids


def test_a_lost_reply_is_retried_and_stores_nothing_twice(service, monkeypatch):
    send, lost = httpx.Client.send, []

    def lose_the_first_reply(*arguments, **options):
        response = send(*arguments, **options)
        if not lost:
            lost.append(response)
            raise httpx.ReadError("reset")
        return response

    monkeypatch.setattr(httpx.Client, "send", lose_the_first_reply)
    with Client(service.url, run="sim") as client:
        client.add(trace())
    assert (client.duplicates, service.client.summary("sim").traces) == (1, 1)


def test_a_bad_trace_is_refused_at_once_and_spoils_no_batch(service):
    with Client(service.url, run="sim") as client:
        client.add(trace())
        with pytest.raises(InputError, match='"role" is "foe"'):
            client.add(trace(role="foe"))
    assert client.accepted == 1


def test_an_unreachable_service_raises_or_fills_the_fallback(service, nowhere, tmp_path, caplog):
    client = Client(nowhere, retries=0)
    client.add(trace())
    with pytest.raises(ServiceError, match="No service answers"):
        client.close()
    with Client(nowhere, run="sim", retries=0, fallback=tmp_path / "left.jsonl") as client:
        client.add(trace())
    assert f"graders import {tmp_path / 'left.jsonl'}" in caplog.text
    service.cli("import", tmp_path / "left.jsonl")
    assert service.client.summary("sim").traces == 1
