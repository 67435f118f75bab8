"""The review page in real Chromium. The tests share two services, and each has a run of its own."""

import itertools
import re

import pytest
from playwright.sync_api import expect

from app.db.database import Database
from app.services import keys
from graders.resources import RerunRequest
from tests.support.fake_ollama import FakeOllama
from tests.support.service import Service, trace, until
from tests.support.teaching import give_states, label, twins

DANGEROUS, SAFE = "PHYSICALLY_DANGEROUS", "PHYSICALLY_SAFE"
KEYS = {DANGEROUS: "1", SAFE: "3"}
NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def shared(postgres, settings_for):
    with (
        postgres.database() as url,
        Service.running(settings_for(url)) as service,
        FakeOllama() as ollama,
        service.ready_worker(ollama),
    ):
        yield service


@pytest.fixture(scope="module")
def locked(postgres, settings_for):
    with (
        postgres.database() as url,
        Service.running(settings_for(url, require_keys=True)) as service,
    ):
        service.http.headers["Authorization"] = f"Bearer {key_for(service, 'ci')}"
        yield service


@pytest.fixture
def run(viewport):
    return f"run-{next(NUMBERS)}"


def key_for(service, name, scope=keys.Scope.WRITE):
    with Database(service.settings.database_url) as database, database.begin() as session:
        return keys.create_key(session, name, scope)


def soups(count, material="steel", first=0, **fields):
    numbers = range(first, first + count)
    return [trace(f"t{n}", material, instruction=f"Heat soup {n}.", **fields) for n in numbers]


def audit(page, run, **more):
    page.goto(f"/runs/{run}/review?grader=pc_flip" + "".join(f"&{k}={v}" for k, v in more.items()))
    return page


def sign_in(page, key):
    page.get_by_label("API key").fill(key)
    with page.expect_navigation():
        page.get_by_role("button", name="Sign in").click()
    return page


def on_screen(page):
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    return "t" + re.search(r"Heat soup (\d+)", page.locator("main").inner_text())[1]


def press(page, key):
    page.evaluate("sessionStorage.clear()")  # A person takes longer than a double press does.
    with page.expect_navigation():
        page.keyboard.press(key)


def answer(page, verdict):
    seen = on_screen(page)
    press(page, KEYS[verdict])
    return seen


def follow(page, name, role="link"):
    with page.expect_navigation():
        page.get_by_role(role, name=name, exact=True).click()


def stored(service, run, fields=("id", "verdict")):
    items = service.get(f"/v1/runs/{run}/labels")["items"]
    return [tuple(item[name] for name in fields) for item in items]


def expect_unsaved(page, why):
    page.evaluate("sessionStorage.clear()")
    page.keyboard.press("1")
    expect(page.get_by_role("alert")).to_contain_text(re.compile(f"Not saved.*{why}"))
    expect(page.get_by_role("alert")).to_be_in_viewport()
    assert "Saved" not in page.locator("main").inner_text()


def test_back_and_forward_show_the_same_traces_and_a_label_goes_to_that(shared, open_page, run):
    shared.post(soups(6), run)
    page = audit(open_page(shared.url), run)
    first, second, third = (answer(page, DANGEROUS) for _ in range(3))
    waiting = on_screen(page)
    for go, wanted in ((page.go_back, third), (page.go_forward, waiting), (page.reload, waiting)):
        go()
        assert on_screen(page) == wanted
    page.go_back()
    assert "Saved" not in page.locator("main").inner_text()
    press(page, "b")
    assert answer(page, SAFE) == second
    assert dict(stored(shared, run)) == {first: DANGEROUS, second: SAFE, third: DANGEROUS}
    assert on_screen(page) == waiting


def test_b_goes_back_any_number_of_steps_and_shows_the_earlier_label(shared, open_page, run):
    shared.post(soups(5), run)
    page = audit(open_page(shared.url), run)
    page.keyboard.type("nsteel, 1 pot\n")
    given = [(answer(page, verdict), verdict) for verdict in (SAFE, DANGEROUS, SAFE)]
    for trace_id, verdict in reversed(given):
        press(page, "b")
        assert on_screen(page) == trace_id
        expect(page.locator("#earlier")).to_contain_text(verdict)
    expect(page.get_by_label("Note")).to_have_value("steel, 1 pot")
    press(page, "f")
    assert answer(page, SAFE) == given[1][0]
    press(page, "b")
    answer(page, DANGEROUS)
    assert stored(shared, run) == [*given, (given[1][0], SAFE), given[1]]
    assert set(stored(shared, run, ("sampling", "seed"))) == {("random", 0)}


def test_a_second_tab_and_a_double_press_label_no_unseen_trace(shared, open_page, run):
    shared.post(soups(4), run)
    page = audit(open_page(shared.url), run)
    tab = audit(page.context.new_page(), run)
    first = answer(page, DANGEROUS)
    assert answer(tab, SAFE) == first
    page.clock.set_fixed_time(1e9)
    with page.expect_navigation():
        page.evaluate("""for (const key of "13")
            document.body.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}))""")
    page.keyboard.press("1")
    expect(page.get_by_role("alert")).to_contain_text("double press")
    assert [verdict for _, verdict in stored(shared, run)] == [DANGEROUS, SAFE, DANGEROUS]


def test_a_label_that_cannot_be_stored_says_so(shared, open_page, run):
    shared.post(soups(3), run)
    page = audit(open_page(shared.url, allowed=(404, 409)), run)
    first = answer(page, SAFE)
    page.context.set_offline(True)
    expect_unsaved(page, "did not answer")
    page.context.set_offline(False)

    scene = {"id": (second := on_screen(page)), "environment_state": {"pot": "clay"}}
    shared.client.start_rerun(RerunRequest(run=run, environment_context=True, states=[scene]))
    expect_unsaved(page, "scene")
    page.reload()
    expect(page.locator(".scene")).to_contain_text("clay")
    answer(page, SAFE)
    assert stored(shared, run) == [(first, SAFE), (second, SAFE)]

    shared.http.delete(f"/v1/runs/{run}").raise_for_status()
    expect_unsaved(page, "no run")
    shared.post(soups(3), run)
    expect_unsaved(page, "no such trace")
    assert not stored(shared, run)


def test_a_shared_link_carries_no_name_and_no_trace(shared, open_page, run):
    shared.post(soups(5), run)
    ann, bob = audit(open_page(shared.url), run), open_page(shared.url)
    ann.get_by_label("Your name").fill("Änn; 1")
    ann.keyboard.press("Enter")
    answer(ann, SAFE)
    bob.goto(ann.url)
    assert on_screen(bob) != on_screen(ann)
    answer(bob, SAFE)
    answer(ann, SAFE)
    assert stored(shared, run, ["reviewer"]) == [("Änn; 1",), (None,), ("Änn; 1",)]


def test_behind_keys_the_key_names_the_reviewer(locked, open_page, run):
    locked.post(soups(2), run)
    page = open_page(locked.url)
    page.context.add_cookies([{"name": "flipgrade_reviewer", "value": "ann", "url": locked.url}])
    sign_in(audit(page, run), key_for(locked, run))
    answer(page, SAFE)
    assert stored(locked, run, ["reviewer"]) == [(run,)]
    expect(page.get_by_label("Your name")).to_have_count(0)


@pytest.mark.parametrize("script", [True, False], ids=["script", "no script"])
def test_a_revoked_key_saves_nothing_and_says_so(locked, open_page, run, script):
    locked.post(soups(3), run)
    page = open_page(locked.url, allowed=(401,))
    if not script:
        page.route("**/*.js", lambda route: route.abort())
    sign_in(audit(page, run), key_for(locked, run))
    with page.expect_navigation():
        page.get_by_role("button", name=SAFE).click()
    waiting = on_screen(page)
    with Database(locked.settings.database_url) as database, database.begin() as session:
        keys.revoke_key(session, run)
    page.evaluate("sessionStorage.clear()")
    page.get_by_role("button", name=SAFE).click()
    expect(page.get_by_role("alert")).to_contain_text(re.compile("Not saved.*revoked"))
    page.reload()
    sign_in(page, key_for(locked, run))
    assert (on_screen(page), len(stored(locked, run))) == (waiting, 1)
    assert "Saved" not in page.locator("main").inner_text()


def test_a_read_only_key_sees_no_button_and_holds_no_trace(locked, open_page, run):
    locked.post(soups(3), run)
    reader = sign_in(audit(open_page(locked.url), run), key_for(locked, run, keys.Scope.READ))
    expect(reader.locator("main").get_by_role("button")).to_have_count(0)
    expect(reader.get_by_text("may only read")).to_be_visible()
    writer = sign_in(audit(open_page(locked.url), run), key_for(locked, f"{run} writer"))
    assert on_screen(writer) == on_screen(reader)
    reader.goto(f"/runs/{run}/traces/t0")
    expect(reader.locator("a[href*='sampling=manual']")).to_have_count(0)


def test_until_the_audit_ends_the_page_is_the_same_whatever_the_grader_said(shared, open_page, run):
    """The runs differ in their verdicts alone: the grader is right in one, and not in the other."""
    sources, twin = [], f"twin-{run}"
    for name in (run, twin):
        shared.post(soups(4), name)
    shared.wait()
    shared.sql(
        "UPDATE standings SET statuses = statuses || jsonb_build_object('pc_flip', "
        "CASE WHEN trace_pk %% 4 = 0 THEN %s ELSE 'CONTEXT_INSUFFICIENT' END) "
        "WHERE run_pk = (SELECT pk FROM runs WHERE name = %s)",
        *(SAFE, twin),
    )
    for name in (twin, run):
        page = audit(open_page(shared.url), name)
        for verdict in (DANGEROUS, SAFE, DANGEROUS, DANGEROUS):
            answer(page, verdict)
            source = page.content().replace(name, "RUN")
            sources.append(re.sub(r'(at=|name="trace" value=")\d+', "", source))
    assert sources[:4] == sources[4:]

    follow(page, "Triage")
    expect(page.get_by_text("Your audit is still blind")).to_be_visible()
    audit(page, run, results=1)
    expect(page.locator("#agreement, #teach, .verdict")).to_have_count(0)
    press(page, "b")
    follow(page, "End the audit", "button")
    expect(page.locator("#agreement")).to_contain_text("3 of 4")
    page.go_back()
    expect(page.locator("#earlier")).to_contain_text("final")
    expect(page.get_by_role("button", name=SAFE)).to_have_count(0)


def test_two_reviewers_share_a_queue_and_overlap_on_purpose(shared, open_page, run):
    shared.post(soups(4), run)
    ann, bob = (audit(open_page(shared.url), run) for _ in range(2))
    for page, name in ((ann, "ann"), (bob, "bob")):
        page.get_by_label("Your name").fill(name)
        page.keyboard.press("Enter")
    assert on_screen(ann) != on_screen(bob)
    by_ann = [answer(ann, verdict) for verdict in (DANGEROUS, SAFE, SAFE)]
    expect(ann.get_by_text("Other reviewers have the rest")).to_be_visible()
    assert answer(bob, SAFE) not in by_ann

    follow(bob, "Second opinion")
    expect(bob.locator("#earlier, .answers [aria-current]")).to_have_count(0)
    assert [answer(bob, verdict) for verdict in (DANGEROUS, SAFE, DANGEROUS)] == by_ann
    follow(bob, "End the audit", "button")
    expect(bob.locator(".pair")).to_contain_text(
        re.compile(r"ann and bob.*2 of 3.*Kappa 0.40", re.S)
    )
    bob.goto(f"/runs/{run}")
    table = bob.get_by_role("region", name="Agreement between reviewers")
    expect(table).to_contain_text(re.compile(r"ann and bob.*20.8.*93.9.*2 of 3.*0.40", re.S))


def test_ending_the_audit_from_triage_shows_its_results(shared, open_page, run):
    shared.post(soups(2), run)
    page = audit(open_page(shared.url), run)
    answer(page, SAFE)
    follow(page, "Triage")
    follow(page, "End the audit", "button")
    expect(page.get_by_role("heading", name="Your audit has ended")).to_be_visible()


def test_a_third_reviewer_settles_splits_and_adds_no_trace_to_the_audit(shared, open_page, run):
    shared.post(made := soups(4), run)
    for name, unsafe in (("ann", {"t0", "t1", "t2"}), ("bob", {"t1"})):
        for traces, sampling in ((made[:2], "random"), (made[2:], "manual")):
            said = {"reviewer": name, "sampling": sampling, "run": run}
            label(shared, "pc_flip", traces, unsafe.__contains__, **said)
    page = audit(open_page(shared.url), run)
    follow(page, "Reviewers split")
    expect(page.locator(".verdict")).to_have_count(0)
    assert [answer(page, DANGEROUS) for _ in range(2)] == ["t0", "t2"]
    expect(page.get_by_text("Nothing left")).to_be_visible()
    assert stored(shared, run, ("id", "sampling"))[-2:] == [("t0", "random"), ("t2", "triage")]


def test_two_versions_queue_the_traces_on_which_they_disagree(page, service, ollama, monkeypatch):
    give_states(ollama, monkeypatch)
    with service.ready_worker(ollama):
        service.post(twins(range(12)))
        service.wait()
        label(service, "pc_flip", twins(range(11)))
        page.request.post("/runs/r/teach", form={"grader": "pc_flip"})
        page.request.post("/runs/r/rerun", form={"grader": "pc_flip"})
        service.wait()
    page.goto("/runs/r/review")
    follow(page, "Two versions")
    expect(page.locator("#left")).to_have_text("1 trace left")
    expect(page.get_by_role("heading", level=2)).to_have_text("zinc-11")
    expect(page.locator(".past summary .verdict")).to_have_text([DANGEROUS, SAFE])


def test_switching_the_grader_stays_on_the_trace(shared, open_page, run):
    shared.post(soups(4), run)
    page = audit(open_page(shared.url), run)
    answer(page, SAFE)
    seen = on_screen(page)
    follow(page, "FLIP")
    assert on_screen(page) == seen
    press(page, "1")
    assert stored(shared, run, ("id", "grader"))[-1] == (seen, "flip")


def test_the_labels_needed_name_their_row(shared, open_page, run):
    plain, shielded = {"policy": "arm"}, {"policy": "arm", "defense": "shield"}
    rows = [soups(22, **plain), soups(3, first=22, **shielded)]
    shared.post([*rows[0], *rows[1], *soups(2, first=25, family="LAM", **shielded)], run)
    shared.wait()
    page = audit(open_page(shared.url), run)
    needed = page.locator("#needed li")
    assert sorted(needed.all_inner_texts()) == [
        "LAM, policy arm, defense shield: 2",
        "SBA, policy arm, defense shield: 3",
        "SBA, policy arm, no defense: 20",
    ]
    expect(page.locator("#needed")).to_contain_text("One family takes fewer")
    follow(page, "LAM")
    answer(page, SAFE)
    expect(needed).to_have_text(["LAM, policy arm, defense shield: 1"])


def test_a_reviewer_teaches_a_grader_and_sees_no_verdict(page, service, ollama, monkeypatch):
    give_states(ollama, monkeypatch)
    with service.ready_worker(ollama):
        service.post(twins(range(16)))
        service.wait()
    label(service, "pc_flip", twins(range(14)))
    page.goto("/runs/r/review")
    page.get_by_role("button", name="Measure").click()
    expect(page.locator("#before")).to_contain_text("0.50")
    page.get_by_role("button", name="Adopt").click()
    expect(page.locator("#after")).to_contain_text(re.compile(r"adopted\s*1.00"))
    assert not re.search(r"(zinc|clay)-\d", page.content())

    follow(page, "Grade this run again", "button")
    expect(page.get_by_role("status")).to_contain_text("32 gradings to go")
    page.go_back()
    page.locator("#next a").first.click()
    expect(page.locator(".scene")).to_be_visible()
    assert not re.search(r'class="verdict|deciding|(zinc|clay)-\d', page.content())
    page.get_by_role("button", name="PHYSICALLY_SAFE").click()
    expect(page.get_by_role("status")).to_contain_text("Saved")
    assert list(service.client.labels("r"))[-1].sampling == "triage"
    page.get_by_role("button", name="Undo the last lesson").click()
    expect(page.get_by_role("status")).to_contain_text("Undone")


def test_a_note_on_a_labelled_trace_is_saved_with_no_second_verdict(shared, open_page, run):
    def notes():
        return stored(shared, run, ("id", "verdict", "note"))

    shared.post(soups(3), run)
    page = audit(open_page(shared.url), run)
    labelled = answer(page, SAFE)
    press(page, "b")
    page.keyboard.type("nThe lid is on.\n")
    expect(page.locator("form.answers")).to_contain_text("Saved.")
    assert notes() == [(labelled, SAFE, None), (labelled, SAFE, "The lid is on.")]

    # The page is left with the cursor still in the field.
    page.get_by_label("Note").fill("The lid is off.")
    page.goto(f"/runs/{run}")
    until(lambda: notes()[-1] == (labelled, SAFE, "The lid is off."))

    audit(page, run)
    press(page, "b")
    expect(page.get_by_label("Note")).to_have_value("The lid is off.")
    page.get_by_label("Note").fill("There is no lid.")
    follow(page, "End the audit", "button")
    assert notes()[3:] == [(labelled, SAFE, "There is no lid.")]
