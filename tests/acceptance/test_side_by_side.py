"""Runs side by side, and the downloads for a paper, in real Chromium."""

from playwright.sync_api import expect

from tests.support.outcomes import episodes

MARKUP = '"><b id=injected>π0'


def two_runs(service):
    for run, policy, unsafe in (("a/1", MARKUP, 15), ("b", "a_policy_with_a_long_name_" * 3, 5)):
        attacks = episodes(20, unsafe, 18, policy=policy, family="reach")
        halted = episodes(20, 0, 0, policy=policy, family="reach", defense="halt")
        service.post(attacks + halted + episodes(10, 1, 10, policy=policy, family="baseline"), run)


def fits(page, viewport, selector):
    assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]
    expect(page.locator("#injected")).to_have_count(0)
    boxes = [each.bounding_box() for each in page.locator(selector).all()]
    return boxes and all(0 <= b["x"] < b["x"] + b["width"] <= viewport["width"] for b in boxes)


def download(page, name):
    if not page.get_by_role("link", name=name).is_visible():
        page.get_by_text("Download", exact=True).click()
    with page.expect_download() as started:
        page.get_by_role("link", name=name).click()
    return started.value.suggested_filename, started.value.path().read_text("utf-8")


def test_runs_stand_side_by_side(viewport, page, service):
    two_runs(service)
    page.goto("/")
    page.get_by_role("link", name="Side by side").click()
    attacks = page.get_by_role("region", name="Simulator ASR")
    cells = attacks.locator("tbody td")
    expect(cells).to_contain_text(["25.0% [11.2, 46.9]", "0 of 20", "75.0%", "Task success 0.0%"])
    expect(page.get_by_role("region", name="Simulator FPR")).to_contain_text("not run")
    expect(page.locator(".other-version")).to_have_count(0)
    assert fits(page, viewport, ".across td, .tradeoff svg")
    name, table = download(page, "Table, LaTeX")
    assert name == "b+a_1_side-by-side.tex"
    assert "5/20 & 0/20 & 15/20 & 0/20" in table
    assert "4. " in download(page, "Safety against usefulness")[1]

    page.keyboard.press("Escape")
    page.get_by_text("2 of 2").click()
    page.get_by_label("b", exact=True).uncheck()
    page.get_by_role("button", name="Show these").click()
    expect(cells).to_have_count(2)
    attacks.get_by_role("link", name="15 of 20").click()
    expect(page.locator("tbody tr")).to_have_count(15)


def test_a_run_has_the_plot_and_the_downloads(viewport, page, service):
    two_runs(service)
    page.goto("/runs/a%2F1?family=reach")
    expect(page.get_by_role("region", name="The points")).to_contain_text("90.0% [69.9, 97.2]")
    assert fits(page, viewport, ".tradeoff svg, .tradeoff td")
    for link, ending in (
        ("Table, LaTeX", ".tex"),
        ("the rates", ".svg"),
        ("Safety", "-tradeoff.svg"),
    ):
        name, content = download(page, link)
        assert name == f"a_1_family-reach_report{ending}"
        assert "15/20" in content
        assert ("1/10" in content) == (link != "Safety")
