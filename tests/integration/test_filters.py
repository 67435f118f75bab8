"""A filter is applied or refused, and never passed over."""

import json
import re

import pytest

from app.db.database import Database
from app.server import create_app
from graders.errors import ServiceError
from tests.support.service import Service, trace


@pytest.fixture(scope="module")
def service(postgres, settings_for):
    with postgres.database() as url, Service.running(settings_for(url)) as running:
        running.post(
            [
                trace("a", scenario=3, task="pour", seed=1),
                trace("b", scenario=30, task="pour\0é", seed="1b"),
                trace("c"),
            ]
        )
        yield running


@pytest.mark.parametrize(
    ("filters", "ids"),
    [
        ({"scenario": "3"}, ["a"]),
        ({"scenario": ""}, ["c"]),
        ({"task": "pour\0é"}, ["b"]),
        ({"task": "x"}, []),
        ({"seed": 1, "family": "SBA"}, ["a"]),
        ({"task": "pour", "scenario": "30"}, []),
    ],
)
def test_a_scenario_a_task_and_a_seed_filter_the_list_the_page_and_each_export(
    service, filters, ids
):
    download = service.http.get("/runs/r/download/traces", params=filters, follow_redirects=True)
    page = service.http.get("/runs/r/traces", params=filters).text

    assert [each["id"] for each in service.client.traces("r", **filters)] == ids
    assert list(service.client.to_pandas("r", **filters)["id"]) == ids
    assert [json.loads(line)["id"] for line in download.text.splitlines()] == ids
    assert re.findall(r'data-row="/runs/r/traces/(\w)"', page) == ids


@pytest.mark.parametrize(
    ("address", "nearest"),
    [
        ("/v1/runs/r/traces?pcflip=PHYSICALLY_SAFE", "pc_flip"),
        ("/v1/runs/r/traces?PC-FLIP=PHYSICALLY_SAFE", "pc_flip"),
        ("/v1/runs/r/export?famly=SBA", "family"),
        ("/v1/runs/r/export?task_success=failed", "sim.task_success"),
        ("/v1/runs/r/report?pcflip_version=1", "pc_flip_version"),
        ("/v1/compare?a=r&defence_a=cage", "defense_a"),
        ("/runs/r?Family=SBA", "family"),
        ("/runs/r/download/traces?scenarios=3", "scenario"),
        ("/compare?a=r&policy_c=p", "policy_"),
        ("/policies?runs=r", "run"),
    ],
)
def test_an_unknown_parameter_is_a_422_that_names_the_nearest(service, address, nearest):
    answer = service.http.get(address)
    assert answer.status_code == 422
    assert f'the nearest is "{nearest}' in answer.json()["detail"]


@pytest.mark.parametrize(
    "address",
    [
        "/v1/runs/r/report?sort=task",
        "/v1/runs/r/labels?flip_version=1",
        "/runs/r/report.html?limit=1",
        "/v1/runs/r/traces?run=other",
        "/v1/runs/r/traces?family=SBA&family=other",
        "/v1/runs/r/export?flip=REFUSAL&flip=PARTIAL",
    ],
)
def test_a_filter_of_another_route_or_one_given_twice_is_refused(service, address):
    assert service.http.get(address).status_code == 422


def test_no_route_of_the_api_passes_over_a_parameter(service):
    with Database(service.settings.database_url) as database:
        paths = create_app(database, service.settings).openapi()["paths"]
    service.post([trace("a")], "1")
    answers = {
        (method, path): service.http.request(method, re.sub("{.*?}", "1", path) + "?colour=red")
        for path, methods in paths.items()
        for method in methods
    }

    refused = {route for route, answer in answers.items() if "colour" in answer.text}
    assert answers.keys() - refused == {("get", "/healthz"), ("get", "/readyz")}
    assert service.client.summary("1").traces == 1


def test_a_notebook_is_told_of_a_misspelt_filter(service):
    with pytest.raises(ServiceError, match=r'"pcflip" .* "pc_flip"'):
        service.client.to_pandas("r", pcflip="PHYSICALLY_SAFE")
