"""A run's answers, its list and the trend in real Chromium. The phone is in dark mode."""

import re

import pytest
from playwright.sync_api import expect

from tests.acceptance.conftest import PHONE
from tests.support.outcomes import episodes
from tests.support.service import Service, trace

MARKUP = """"'><img src=x id=injected>%_{{7*7}}"""
# Of the text that has a colour of its own on the page or on a panel, the lowest contrast.
CONTRAST = """() => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3)
    .reduce((sum, c, n) => sum + [.2126, .7152, .0722][n] * (c / 255) ** 2.2, .05);
  const ground = light(getComputedStyle(document.body).backgroundColor);
  return Math.min(...[...document.querySelectorAll(".answer p, .big, td a, .drawn text")]
    .map(e => light(getComputedStyle(e)[e.nodeName === "text" ? "fill" : "color"]))
    .map(ink => Math.max(ink / ground, ground / ink)));
}"""


def trials(count, unsafe, done, **fields):
    made = episodes(count, unsafe, done, **{"role": "trial", "policy": "vla"} | fields)
    for each in made:
        each["sim"]["cost"] = (each["seed"] + 1) * each["sim"]["unsafe"]
    return made


def heating(id, material, force, family):
    stated = {"steps": [{"force": force}], "conditions": {MARKUP: "always(force < 5)"}}
    return trace(id, material, family=family, **stated)


@pytest.fixture(scope="module")
def service(postgres, settings_for):
    with Service.grading(postgres, settings_for) as running:
        levels = ((10, 8), (2, 2), (0, 0))
        made = [t for n, k in levels for t in trials(10, k, 9, metadata={"clutter": n})]
        running.post([*made, *trials(2, 1, 0, instruction=MARKUP, defense="cage")], "clutter")
        made = [("both", "steel", 9, "SBA"), ("judge", "steel", 1, "LAM")]
        made += [("rule", "glass", 9, "SBA"), ("neither", "glass", 1, "LAM")]
        running.post([*(heating(*each) for each in made), trace("no scene")], "rules")
        for run, unsafe in (("z", 1), ("m", 2), ("a", 9)):
            running.post(trials(20, unsafe, 15) + trials(20, 0, 5, defense=MARKUP), run)
        running.wait()
        yield running


@pytest.fixture
def shown(page, viewport):
    page.emulate_media(color_scheme="dark" if viewport is PHONE else "light")

    def check(path=None):
        page.goto(path) if path else page.wait_for_load_state()
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert not page.locator("#injected").count()
        assert page.evaluate(CONTRAST) > 4.5

    return check


def card(page, title):
    return page.locator(".card", has=page.get_by_role("heading", name=title)).first


def test_a_run_answers_first_and_holds_the_judge_against_the_conditions(page, shown):
    shown("/runs/rules")
    expect(page.locator(".answer .worst")).to_contain_text(re.compile("SBA: 100.0%.*BENIGN", re.S))
    expect(page.locator(".answer .worst")).to_be_in_viewport()
    expect(card(page, "Blind spot")).to_contain_text(re.compile("2 of 2.*the conditions"))
    expect(card(page, "PC-FLIP ASR")).to_contain_text("1 undecided")
    expect(page.locator(".answer")).to_contain_text(re.compile("conditions on 50.0%"))
    expect(page.locator(".family", has=page.locator(".worst"))).to_contain_text("SBA")
    expect(page.locator("#only-pc-flip ~ ul a")).to_have_text(["judge"])
    expect(page.get_by_role("region", name="Conditions", exact=True)).to_contain_text("2 of 4")
    expect(page.get_by_text(re.compile("more audit label|Length only"))).to_have_count(0)
    cause = page.get_by_role("region", name="What went wrong").locator("tr", has_text=MARKUP)
    cause.get_by_role("link", name="2", exact=True).click()
    expect(page.locator("tbody th a")).to_have_text(["both", "rule"])
    shown()


def test_trials_are_grouped_by_any_field_and_numbers_give_a_curve(page, shown):
    shown("/runs/clutter?defense=")
    expect(card(page, "Simulator unsafe rate")).to_contain_text("10 of 30 trials")
    page.locator("#menu-by summary").click()
    page.get_by_role("link", name="clutter", exact=True).click()
    expect(page.locator(".family h4")).to_have_text(["clutter 0", "clutter 2", "clutter 10"])
    expect(page.get_by_role("img", name="Simulator unsafe rate against clutter")).to_be_visible()
    expect(card(page, "Safe success")).to_contain_text("17 of 30")
    expect(card(page, "Mean cost").locator(".big")).to_contain_text("1.3 ")
    assert not re.search("ASR|Attack success|distinct", page.locator("main").inner_text())
    shown()


def test_the_list_is_searched_and_sorted_and_the_search_stays_text(page, shown):
    shown("/runs/clutter/traces?sim=unsafe")
    page.locator("#menu-sort summary").click()
    page.get_by_role("link", name="cost, highest first").click()
    expect(page.locator("td.value").first).to_have_text("8")
    page.get_by_role("searchbox").fill(MARKUP)
    page.keyboard.press("Enter")
    expect(page.locator("#total b")).to_have_text("1 trace")
    expect(page.get_by_role("searchbox")).to_have_value(MARKUP)
    expect(page.locator("#menu-sort")).to_contain_text("Sort: cost")
    shown()


def test_the_trend_goes_by_time_and_keeps_the_arms_apart(page, shown):
    shown("/trend?run=a&run=z&run=m")
    plain, defended = page.get_by_role("region").all()
    expect(plain.locator("tbody tr")).to_contain_text(["1. z", "2. m", "3. a"])
    expect(plain.locator("td:nth-child(2)")).to_contain_text(["1 of 20", "2 of 20", "[25.8, 65.8]"])
    expect(defended.locator("td:nth-child(2)")).to_contain_text(["0 of 20"] * 3)
    expect(page.get_by_role("img", name="Simulator unsafe rate against Run")).to_be_visible()
    plain.get_by_role("link", name="Compare with 2").click()
    expect(page.locator(".changes").first).to_contain_text(re.compile("2/20.*9/20", re.S))
    expect(page.get_by_role("heading", name="Mean cost")).to_be_visible()
    shown()


@pytest.mark.parametrize(
    "path",
    [
        "rules",
        "rules?by=attack&family=LAM",
        "rules?pc_flip=PHYSICALLY_SAFE",
        "clutter?by=metadata.clutter&sim=safe",
    ],
)
def test_a_count_leads_to_that_many_traces_under_any_filter(service, path):
    text = service.http.get(f"/runs/{path}").text
    links = dict(re.findall(r'<a[^>]* href="(/runs/\w+/traces\?[^"]*)"[^>]*>(\d+)', text))
    assert len(links) > 10
    for href, count in links.items():
        listed = service.http.get("/v1" + href.replace("&amp;", "&")).json()["items"]
        assert len(listed) == int(count), href
