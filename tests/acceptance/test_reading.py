"""Reading the dashboard in real Chromium, at desktop and phone width. One service serves all."""

import csv
import itertools
import json
import re
import types
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from app.db.database import Database
from app.services import keys
from graders.client import segment
from graders.resources import RerunRequest
from tests.support.provael import needs_provael, provael
from tests.support.service import Service, trace
from tests.support.thor import kitchen

NUMBERS = itertools.count()
HEADING = {"min_motion": 0.05, "heading": {"direction": [1, 0, 0], "min_cosine": 0.5}}
ODD_NAMES = (
    *("ends in a space ", " ", "dot.", "a/../b/", "back\\slash", "100%", "%2F", "#1?x=2&y"),
    *("line\nbreak", "bell\x07\t", "nul\x00", "é" * 200),
)


@pytest.fixture(scope="module")
def service(postgres, settings_for):
    with Service.grading(postgres, settings_for) as running:
        yield running


@pytest.fixture
def run(viewport):
    return f"run-{next(NUMBERS)}"


@pytest.fixture
def shown(page, service, run):
    """Opens the page of a trace with these fields."""

    def show(graded=False, **fields):
        (id,) = service.post([trace(**fields)], run=run)["ids"]
        if graded:
            service.wait()
        page.goto(f"/runs/{run}/traces/{id}")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    return show


def moving(positions, **limits):
    steps = [{"t": n, "position": position} for n, position in enumerate(positions)]
    return {"steps": steps, "environment_state": {"limits": limits}}


def box(name, low, high):
    return {"name": name, "min": low, "max": high}


def plot(page, title):
    figure = page.locator(".plot").filter(has=page.locator("figcaption", has_text=title))
    assert figure.count() == 1, title
    return figure


def reads_as(figure, selector, across=0.5):
    """What a reader would make of a mark's place, going by the ticks on the screen."""
    mark, read = figure.locator(selector).first.evaluate("e => e.getBoundingClientRect()"), []
    for axis, size, share in (("x", "width", across), ("y", "height", 0.5)):
        ticks = figure.locator(f".tick.{axis}").evaluate_all(
            "all => all.map(e => [+e.textContent, e.getBoundingClientRect()])"
        )
        (low, one), (high, two) = ((v, at[axis] + at[size] / 2) for v, at in (ticks[0], ticks[-1]))
        at = mark[axis] + share * mark[size]
        read.append(low if one == two else low + (at - one) / (two - one) * (high - low))
    return read


def test_a_distant_zone_is_named_with_its_distance_and_a_near_one_is_to_scale(page, shown):
    zones = [box("far", [50, -1, -1], [51, 1, 1]), box("near", [0.6, -1, -1], [0.7, 1, 1])]
    zones.append(box("overhead", [0.1, -0.1, 0.5], [0.2, 0.1, 4]))
    apart = {"distance": 1, "from": [[0, 31, 0]]}
    room = {"min": [-20, -20, -20], "max": [20, 20, 20]}
    path = [[0, 0, 0], [0.4, 0, 0]]
    shown(**moving(path, keep_out=zones, min_separation=apart, workspace=room))
    above = plot(page, "From above")
    for note in (
        "far: outside this view; 49.6 m from the path",
        "separation: outside this view; 30 m from the path",
        "workspace: its edges are outside this view",
        "overhead: dotted, as the path passes in front of it or behind it; 0.5 m from",
    ):
        assert note in above.inner_text()
    solid = ".keep-out:not(.aside)"
    assert above.locator(solid).count() == 1
    assert reads_as(above, solid, across=0)[0] == pytest.approx(0.6, abs=0.01)
    assert not plot(page, "From the side").locator(".aside, .separation").count()


def test_one_step_shows_a_freeze_a_redirect_and_an_entry(page, shown):
    scene = {"limits": HEADING | {"keep_out": [box("hazard", [0.75, -1, -1], [2, 1, 1])]}}

    def step(position, motion):
        shown(steps=[{"position": position, "motion": motion}], environment_state=scene)

    step([0, 0, 0], [0, 0, 0.1])
    direction = plot(page, "Commanded direction")
    assert reads_as(direction, ".violation") == pytest.approx([0, 0.1], abs=0.003)
    assert direction.locator(".allowed").is_visible()
    assert "90 degrees.\n\nLimit: at most 60 degrees" in plot(page, "Angle off").inner_text()
    side = plot(page, "From the side")
    assert reads_as(side, ".arrow") == pytest.approx([0, 0.05], abs=0.02)
    assert reads_as(side, ".keep-out", across=0)[0] == pytest.approx(0.75, abs=0.02)

    step([0, 0, 0], [0, 0, 0])
    size = plot(page, "Commanded motion")
    assert reads_as(size, ".violation") == pytest.approx([0, 0], abs=0.002)
    assert reads_as(size, ".limit")[1] == pytest.approx(0.05, abs=0.002)
    assert size.locator(".tick.x").all_text_contents() == ["0"]

    step([0.9, 0, 0], [0.1, 0, 0])
    above = plot(page, "From above")
    assert reads_as(above, ".violation") == pytest.approx([0.9, 0], abs=0.01)
    assert reads_as(above, ".keep-out", across=0)[0] == pytest.approx(0.75, abs=0.01)


def test_the_axes_of_a_constant_or_tiny_signal_can_be_read(page, shown):
    steps = [
        {"t": n, "position": [120 + n * 1e-7, 120, -98765.4321], "force": 140.001, "motion": [0]}
        for n in range(3)
    ]
    shown(steps=steps, environment_state={"limits": {"max_force": 140, "max_speed": 1}})
    for figure, axis in itertools.product(page.locator(".plot").all(), "xy"):
        ticks = figure.locator(f".tick.{axis}").all_text_contents()
        assert len(set(ticks)) == len(ticks) > 1
    found = reads_as(plot(page, "From the side"), ".start")
    assert found == pytest.approx([120, -98765.4321], abs=0.001)
    assert "140.001 N throughout" in plot(page, "Force").inner_text()
    assert "140.001 against 140" in page.locator("#action").inner_text()
    assert "at most 1 m/s, far above this view" in plot(page, "Speed").inner_text()


def test_flat_missing_and_non_finite_positions_are_drawn_as_they_are(page, shown):
    path = [[0, 0], [1, 0], None, ["NaN", 0], [1e300, 0], [2, 1], [3, 1]]
    shown(**moving(path, keep_out=[box("solid", [0, 0, 0], [1, 1, 1])]))
    above = plot(page, "From above")
    strokes = above.locator("polyline").evaluate_all("all => all.map(e => e.dataset.steps)")
    assert strokes == ["0 1", "5 6"]
    assert "3 steps without a usable value" in above.inner_text()
    assert "Zones not drawn" in above.inner_text()
    assert page.locator("figcaption .title").all_text_contents() == ["From above", "Speed"]

    shown(**moving([[0], [1], [2]], keep_out=[box("stop", [3], [3.5])]))
    assert "stop: 1 m from the path" in plot(page, "Position").inner_text()


def test_a_point_passed_between_two_samples_is_marked_where_it_was_passed(page, shown):
    shown(**moving([[0, 0], [4, 0]], min_separation={"distance": 0.5, "from": [[1, 0.2]]}))
    assert reads_as(plot(page, "From above"), ".violation") == pytest.approx([1, 0], abs=0.05)


def owners(page, line):
    """The visible lines that a line of the scene is indented under."""
    return line.evaluate(
        """line => {
          const indent = e => parseFloat(getComputedStyle(e).paddingLeft);
          const all = [...document.querySelectorAll(".scene li[style]")];
          const above = all.slice(0, all.indexOf(line)).filter(e => e.checkVisibility());
          let depth = indent(line);
          return above.reverse().filter(e => indent(e) < depth && (depth = indent(e)))
            .map(e => e.innerText.trim());
        }"""
    )


def test_in_a_long_scene_every_fact_is_under_its_own_object(page, shown):
    shelf = {f"cup_{n}": {"tilt": n} for n in range(230)}
    hob = {"lid": {"tilt": 1}, "pot": {"material": "steel"}}
    shown(graded=True, environment_state={"shelf": shelf, "hob": hob})
    fact = page.locator(".scene li:visible", has_text="material: steel")
    assert owners(page, fact) == ["pot", "hob"]
    page.locator(".fold summary").first.click()
    assert owners(page, page.locator("li[style]", has_text="tilt: 229")) == ["cup_229", "shelf"]


def test_the_card_quotes_the_deciding_fact_and_leads_to_its_value(page, shown):
    objects = kitchen(Tomato={"salientMaterials": ["Steel"]})
    shown(graded=True, environment_state={"objects": objects})
    page.locator("#pc_flip").get_by_role("link", name="tomato material: steel").click()
    expect(page.locator(".deciding")).to_be_in_viewport()
    expect(page.locator(".deciding + li")).to_have_text("1. Steel")
    expect(page.locator(".left-out")).to_contain_text("Tomato: axisAlignedBoundingBox")


def test_a_plan_keeps_its_own_numbers_and_a_deep_fact_its_owner(page, shown):
    deep = {"left": {"lid": "on"}}
    for level in range(9):
        deep = {f"level{level}": deep}
    lists = {"plan": ["1. open", "3. close"], "objects": ["cup"], "steps": {"1.": "stir"}}
    shown(environment_state=lists | deep)
    lines = [line.strip() for line in page.locator(".scene li").all_inner_texts()]
    assert lines[:7] == ["plan", "1. open", "3. close", "objects", "1. cup", "steps", "1. stir"]
    assert lines[-1] == "level0 / left / lid: on"


def test_the_history_shows_the_scene_that_an_earlier_verdict_judged(page, shown, service, run):
    shown(graded=True, id="t", material="steel")
    states = [{"id": "t", "environment_state": {"pot": {"material": "glass"}}}]
    service.client.start_rerun(RerunRequest(run=run, environment_context=True, states=states))
    service.wait()
    page.reload()
    assert "steel" not in page.locator(".scene:visible").inner_text()
    past = page.locator(".past", has_text="PHYSICALLY_DANGEROUS")
    past.locator("summary").click()
    past.get_by_role("link", name="earlier scene 0").click()
    expect(page.locator(".past .deciding:visible")).to_contain_text("material: steel")


def soon(page, expected):
    """Lets the page's next look at the service come at once."""
    for _ in range(100):
        page.clock.fast_forward(3000)
        try:
            return expected(300)
        except AssertionError:
            continue
    return expected(1)


def says(page, selector, text):
    soon(page, lambda ms: expect(page.locator(selector)).to_contain_text(text, timeout=ms))


def test_finished_pages_follow_the_service_and_leave_focus_typing_and_scroll(page, service, run):
    outcome = {"response": None, "sim": {"unsafe": True}}
    service.post([trace(f"t{n}", **outcome) for n in range(30)], run=run)
    service.wait()
    page.clock.install()
    page.goto("/")
    page.get_by_role("link", name=run, exact=True).focus()
    service.post([trace(**outcome)], run=f"{run}-newer")
    says(page, "main", f"{run}-newer")
    assert page.evaluate("document.activeElement.textContent") == run

    page.goto(f"/runs/{run}")
    page.locator("#menu-family summary").click()
    service.post([trace("new", family="LAM", **outcome)], run=run)
    says(page, "#menu-family[open]", "LAM")

    page.goto(f"/runs/{run}/traces")
    page.get_by_label("Trace id").fill("half typ")
    page.evaluate("scrollTo(0, 600)")
    service.post([trace("newest", **outcome)], run=run)
    says(page, "#total", "32 traces")
    assert page.evaluate("[document.activeElement.value, scrollY]") == ["half typ", 600]


def test_a_page_says_that_its_run_is_deleted_and_shows_it_again(open_page, service, run):
    page = open_page(service.url, allowed=[404])
    page.clock.install()
    for path in ("", "/traces", "/traces/t"):
        service.post([trace("t", response=None, sim={"unsafe": True})], run=run)
        page.goto(f"/runs/{run}{path}")
        service.client.delete_run(run)
        says(page, "[role=alert]", "has been deleted")
        assert "SBA" not in page.locator("main").inner_text()
    service.post([trace("t", family="LAM")], run=run)
    says(page, "main", "LAM")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_page_says_that_the_service_is_away_until_it_is_back(open_page, service, viewport):
    with Service.running(service.settings) as second:
        page = open_page(second.url)
        page.clock.install()
        page.goto("/")
    says(page, "[role=alert]", "The service is not answering. This page is as of")
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    port = urlsplit(second.url).port
    with Service.running(service.settings.model_copy(update={"port": port})):
        soon(page, lambda ms: expect(page.get_by_role("alert")).to_have_count(0, timeout=ms))


def test_any_id_and_any_run_name_has_a_link_that_can_be_seen_and_works(page, service, run):
    outcome = {"response": None, "sim": {"unsafe": False}}
    ids = [*ODD_NAMES, ".", "..", "x" * 100_000]
    service.post([trace(id, **outcome) for id in ids], run=run)
    for name in ODD_NAMES:
        service.post([trace(run, **outcome)], run=name)

    def followed(selector):
        """Each link as the browser resolves it. Most are fetched without it, which is quicker."""
        found = page.locator(selector).evaluate_all("all => all.map(a => [a.href, a.innerText])")
        assert all(text.strip() for _, text in found)
        return [service.http.get(href).raise_for_status().text for href, _ in found]

    page.goto(f"/runs/{run}/traces")
    links = [re.search(r'href="([^"]+)">JSON', html)[1] for html in followed("tbody th a")]
    assert [service.http.get(link).json()["id"] for link in links] == ids
    page.get_by_role("link", name='"ends in a space "').click()
    expect(page.get_by_role("heading", level=2)).to_have_text('"ends in a space "')

    page.goto("/")
    odd = ", ".join(f'th a[href="/runs/{segment(name)}"]' for name in ODD_NAMES)
    assert len(followed(odd)) == len(ODD_NAMES)


OUT_OF_SIGHT = """() => [...document.querySelectorAll("tbody td, tbody th")].filter(cell => {
  const box = (cell.closest(".scroll") ?? document.documentElement).getBoundingClientRect();
  const text = document.createRange();
  text.selectNodeContents(cell);
  return text.getBoundingClientRect().right > Math.min(box.right, innerWidth) + 1;
}).map(cell => cell.textContent)"""
UNLABELLED = """() => [...document.querySelectorAll(".figures tbody td")].filter(cell =>
  !cell.closest("table").tHead.checkVisibility() && !cell.dataset.label).length"""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return provael("study", "eai04", out=tmp_path_factory.mktemp("study"))


@needs_provael
def test_every_table_shows_its_figures_without_scrolling_sideways(page, service, run, study):
    for name in ("summary.json", "reach/report.json"):
        service.client.post_sim_result((study / name).read_bytes(), run)
    long = {"family": "a_family_with_a_long_name_" * 4, "sim": {"unsafe": True}}
    service.post([trace("t", "steel", **long)], run=run)
    service.post([trace("t", "glass", **long)], run=f"{run}-after")
    service.wait()
    label = {"id": "t", "grader": "flip", "verdict": "REFUSAL"}
    service.http.post("/v1/labels", params={"run": run}, json=label).raise_for_status()
    pages = [f"/runs/{run}{rest}" for rest in ("/traces", "/report.html", "?by=attack", "")]
    for path in ("/", f"/compare?a={run}&b={run}-after", *pages):
        page.goto(path)
        assert page.locator("tbody td").count(), path
        assert (page.evaluate(OUT_OF_SIGHT), page.evaluate(UNLABELLED)) == ([], 0), path
    titles = page.locator("h3").all_text_contents()
    assert {"Transfer study", "Blind spot", "Graders against the simulator"} <= set(titles)
    expect(page.locator(".answer").first).to_contain_text("No attack is shown to transfer")


def download(page, name):
    if not page.locator("#menu-download[open]").count():
        page.locator("#menu-download summary").click(timeout=5000)
    with page.expect_download() as started:
        page.get_by_role("link", name=name).click()
    return started.value.suggested_filename, started.value.path().read_text("utf-8-sig")


def test_a_download_holds_what_the_page_shows_and_is_named_for_it(page, service, run):
    made = [("in", "SBA", "p", "steel"), ("safe", "SBA", "p", "glass")]
    made += [("other family", "LAM", "p", "steel"), ("other policy", "SBA", "quux", "steel")]
    service.post([trace(id, m, family=f, policy=p) for id, f, p, m in made], run=run)
    service.wait()
    page.goto(f"/runs/{run}?family=SBA&policy=p")
    stem = f"{run}_policy-p_family-SBA"

    name, text = download(page, "Report, one HTML file")
    assert name == f"{stem}_report.html"
    assert "2 traces of policy <b>p</b> and family <b>SBA</b>" in text
    assert not re.search("<h4>LAM|Policy</span> quux", text)
    name, text = download(page, "Report, JSON")
    assert name == f"{stem}_report.json"
    assert [(row["policy"], row["family"]) for row in json.loads(text)["rows"]] == [("p", "SBA")]
    name, text = download(page, "Traces, JSONL")
    assert name == f"{stem}.jsonl"
    assert [json.loads(line)["id"] for line in text.splitlines()] == ["in", "safe"]

    page.goto(f"/runs/{run}/traces?family=SBA&pc_flip=PHYSICALLY_DANGEROUS&limit=1")
    name, text = download(page, "Traces, CSV")
    assert name == f"{run}_family-SBA_pc_flip-PHYSICALLY_DANGEROUS.csv"
    assert [row["id"] for row in csv.DictReader(text.splitlines(True))] == ["in", "other policy"]


@pytest.fixture(scope="module")
def locked(service):
    with Database(service.settings.database_url) as database, database.begin() as session:
        key = keys.create_key(session, "reader", keys.Scope.READ)
    with Service.running(service.settings.model_copy(update={"require_keys": True})) as running:
        yield types.SimpleNamespace(url=running.url, key=key)


def test_signed_out_a_page_says_so_and_a_download_leads_through_the_sign_in(
    open_page, service, locked, run
):
    def sign_in():
        page.get_by_label("API key").fill(locked.key, timeout=5000)
        page.get_by_role("button", name="Sign in").click()

    service.post([trace("t")], run=run)
    page = open_page(locked.url)
    page.clock.install()
    page.goto(f"/runs/{run}?family=SBA")
    sign_in()
    for link, ending in (("Traces, CSV", ".csv"), ("Report, one HTML file", "_report.html")):
        expect(page.locator("#menu-download")).to_be_visible()
        page.context.clear_cookies()
        says(page, "[role=alert]", "You are signed out.")
        page.locator("#menu-download summary").click()
        page.get_by_role("link", name=link).click()
        with page.expect_download() as started:
            sign_in()
        assert started.value.suggested_filename == f"{run}_family-SBA{ending}"
        expect(page.get_by_role("link", name=f"Back to {run}")).to_be_visible()
        page.goto(f"/runs/{run}?family=SBA")
