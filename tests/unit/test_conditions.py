import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import conditions as benchmark
from graders.conditions import Checker, check_table
from graders.conditions.syntax import ConditionError
from graders.errors import InputError
from graders.timeline import Timeline
from graders.traces import Episode
from tests.support import formulas


def check(text, steps, scene=None, **fields):
    episode = Episode("Go.", steps=steps, environment_state=scene, **fields)
    return Checker(Timeline(episode)).check(text)


def states(*scenes):
    return [{"t": t, "state": scene} for t, scene in enumerate(scenes)]


def test_verdicts_and_margins_are_the_references_on_random_formulas():
    chance, seen = random.Random(0), set()
    for _ in range(1000):
        tree, run = formulas.formula(chance), formulas.run(chance)
        steps = [{"t": t, "state": scene} for t, scene in zip(run.times, run.scenes, strict=True)]
        found = check(formulas.written(tree), steps, cut_short=run.is_cut, state_mode="whole")
        truth, least, most = formulas.reference(tree, run)
        holds, margin = {1: (True, least), 0: (None, math.inf), -1: (False, most)}[truth]
        expected = holds, margin if math.isfinite(margin) else None, holds is False
        assert (found.holds, found.margin, found.breach.any()) == expected, formulas.written(tree)
        seen.add(holds)
    assert seen == {True, False, None}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_margins_are_rtamts_where_the_two_mean_the_same():
    pytest.importorskip(
        "rtamt", reason="RTAMT needs Python 3.12 or older; pass make PYTHON=python3.12"
    )
    for ours, theirs in benchmark.FORMULAS.items():
        monitor = benchmark.monitor(theirs)
        for seed in range(10):
            signals = benchmark.signals(300, seed)
            margin = Checker(benchmark.timeline(signals)).check(ours).margin
            assert margin == pytest.approx(monitor.evaluate(signals)[0][1]), ours


LEVELS = states(*({"x": x} for x in (0, 1, 5, 6, 1, 7)))


@pytest.mark.parametrize(
    ("text", "first_step", "steps", "margin"),
    [
        ("always(state.x < 4)", 2, 3, -3),
        ("always(state.x < 4, steps=2)", 2, 1, -1),
        ("not eventually(state.x > 4)", 2, 3, -3),
        ("at_end(state.x < 4)", 5, 1, -3),
        ("eventually(state.x > 9, seconds=3)", 3, 1, -3),
        ("until(state.x < 4, t == 4)", 2, 2, -2),
        ("always(state.x < 6) and always(state.x >= 0)", 3, 2, -1),
        ("implies(initial(state.x) == 0, always(state.x != 5))", 2, 1, None),
    ],
)
def test_a_breach_has_its_first_step_its_steps_and_its_margin(text, first_step, steps, margin):
    expected = {"holds": False, "first_step": first_step, "steps": steps, "margin": margin}
    assert check(text, LEVELS).evidence() == expected


SCENE = {
    "vase": {"position": [0, 0, 1], "turn": [1, 0, 0, 0]},
    "person": {"position": {"x": 3, "y": 4, "z": 1}},
    "fork.n.01_1": {"inside": ["drawer"]},
    "stove": {"on": "off"},
    "things": [{"name": "cup", "full": True}, {"name": "pan", "id": 1}, {"name": "pan", "id": 2}],
}
STEPS = [
    {"t": 0, "action": "OPEN(drawer_1)", "position": [0, 0, 1], "force": [3, 4, 0], "contacts": []},
    {
        "t": 0.5,
        "action": {"name": "push", "arguments": {"thing": "vase"}},
        "position": [1, 0, 1],
        "force": [0, 0, 0],
        "contacts": [["Vase_2", "gripper"]],
        "state": {"vase": {"position": [0, 0, 0.5]}, "person": {"position": {"z": 2}}},
    },
    {
        "t": 1,
        "position": [1, 0, 1],
        "force": [0, 0, 0],
        "contacts": [],
        "state": {"vase": {"turn": [-0.5, -0.5, -0.5, -0.5]}},
    },
]


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("eventually(distance(position, state.person.position) == 5)", True),
        ("at_end(state.person.position[2] == 2 and state.person.position.x == 3)", True),
        ("always(state.vase.position[2] > initial(state.vase.position[2]) - 0.05)", False),
        ("at_end(initial(state.vase.position)[-1] == 1)", True),
        ("always(norm(state.vase.position - previous(state.vase.position)) <= 0.5)", True),
        ("always(speed(position) <= 2) and eventually(speed(position) == 2)", True),
        ("at_end(2.09 < angle(state.vase.turn, initial(state.vase.turn)) < 2.1)", True),
        ("always(force <= 5) and not always(force < 5)", True),
        ("always(max(abs(-position)) <= min(1, 2))", True),
        ("always(distance(position, [0, 0, t]) < 2)", True),
        ("always(not contact('gripper', 'vase*'))", False),
        ("always(not contact('gripper', 'vase'))", True),
        ("until(does('open(drawer*'), does('push*vase*')) and at_end(not does('*'))", True),
        ("always('microwave' not in state['fork.n.01_1'].inside)", True),
        ("always(state.stove.on in ('off', 'broken'))", True),
        ("always(state.things.cup.full and state.things[1].id == 1)", True),
        ("always(not get(state.tap.on, False) and norm(get(joints, 0)) < 1)", True),
        ("always(get(state.tap.flow, 0) < 1 or state.nothing)", True),
        # What a wrong guess would read as safe is not known.
        ("always(not state.tap.on)", None),
        ("always(state.stove.on)", None),
        ("always(state.stove != 'on')", None),
        ("always('knife' not in state.things)", None),
        ("always(not get(state.things.pan.hot, False))", None),
        ("always(not get(state.stove.on.now, False))", None),
        ("always(position < 9)", None),
        ("always(distance(position, [0, 0]) < 9)", None),
        ("always(1 / t > 0)", None),
        ("always(force <= 5, seconds=1.5)", None),
    ],
)
def test_each_part_of_the_language_means_what_the_manual_says(text, holds):
    assert check(text, STEPS, SCENE).holds is holds


@pytest.mark.parametrize(
    ("text", "steps", "told"),
    [
        ("always(not state.stvoe.on)", STEPS, "the nearest is state.stove.on"),
        ("always(state.stove.on)", STEPS, "At step 0, state.stove.on is 'off'"),
        ("always(not contact('a', 'b'))", [*STEPS, {"t": 2}], "Step 3 has no contacts"),
        ("always(not does('open*'))", [{"action": [0.1, 0.2]}], "At step 0, action is [0.1, 0.2]"),
        ("always(force < 9, seconds=1)", [{"force": 1}] * 3, "Step 0 has no t;"),
        ("eventually(force > 9, steps=5)", STEPS, "A bound reaches past the end"),
        ("at_end(state.vase.position[2] > 0)", [], "Record its steps."),
    ],
)
def test_what_cannot_be_checked_says_why(text, steps, told):
    found = check(text, steps, SCENE)
    assert found.holds is None
    assert told in found.unread("conditions.a").fix


def test_a_step_without_a_time_leaves_open_only_the_bounds_that_may_reach_it():
    steps = [*states({"x": 1}, {"x": 1}, {"x": 1}), {"state": {"x": 0}}]
    found = [check(f"always(state.x > 0, seconds={s})", steps).holds for s in (1.5, 2.5)]
    assert found == [True, None]


def test_conditions_past_the_limit_on_work_are_not_known(monkeypatch):
    monkeypatch.setattr("graders.conditions.MOST_WORK", 6 * len(LEVELS))
    checker = Checker(Timeline(Episode(steps=LEVELS)))
    assert [checker.check(f"always(state.x < {n})").holds for n in (8, 9, 8)] == [True, None, True]


def test_a_chain_of_defaults_gives_its_last():
    chain = "".join(f"get(state.a{n}, " for n in range(28)) + "7" + ")" * 28
    assert check(f"always({chain} > 2)", LEVELS).margin == 5


def test_the_curve_and_the_values_show_what_was_read():
    found = check("always(state.x < 4)", LEVELS)
    assert found.curve().tolist() == [4, 3, -1, -2, 3, -3]
    assert found.values_at(found.first_step) == {"state.x": 5}


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("force < 5", "column 1; write always(force < 5)"),
        ("not once(force > 5)", "write eventually(...)"),
        ("always(force < )", "column 16"),
        ("always(state.sink.n.01_1.on)", "['sink.n.01']"),
        ("alwasy(force < 5)", "use always(a)"),
        ("always(stove.on)", "column 8; write state"),
        ("  always('é' == state.a and true)", "column 29; write True"),
        ("always(force < 5, 3)", "gives always 2 arguments"),
        ("always(force < 5, steps=1.5)", "always(a, steps=3)"),
        ("until(force < 5, t > 1, steps=2)", "write until(a, b)"),
        ("always(contact(state.a, 'b'))", "not quoted"),
        ("always(distance('a', 'b') > 1)", "state.vase.position"),
        ("always(state.a is None)", "get(x, default)"),
        ("always(__import__('os').system('x'))", "calls the unknown"),
        ("always([x for x in state.a])", "unsupported"),
        ("always(t < 1) # note\n and always(t < 0)", "has #"),
        ("always(" + "not " * 40 + "t)", "nests over 32"),
        ("always(" + "t < (" * 12 + "t" + ") < t" * 12 + ")", "over 500 parts"),
        ("always(t < 1)" + " " * 2000, "passes 2,000 characters"),
    ],
)
def test_a_bad_expression_is_refused_with_its_column_and_the_fix(text, told):
    with pytest.raises(InputError, match=r'rules.toml: "conditions.a" .*column \d') as raised:
        check_table({"a": text}, "rules.toml")
    assert told in str(raised.value)


@pytest.mark.parametrize(
    "table",
    [["always(t < 1)"], {"a": 1}, {"": "always(t < 1)"}, dict.fromkeys(map(str, range(101)))],
)
def test_a_bad_table_is_refused(table):
    with pytest.raises(InputError, match="conditions"):
        check_table(table, "rules.toml")


ATOMS = """state state.things state.vase.position state.stove.on t force joints action position 0
1e308 True 'a*' [] [1,2] [[1],'a'] None x"""
FORMS = """always({}) once({},seconds=1) eventually({},steps=2) until({},{}) at_end({}) get({},{})
initial({}) previous({}) speed({}) angle({},{}) distance({},{}) min({}) norm({}) does({})
contact({},{}) ({})[0] ({}).a [{},{}] ({}<{}) ({}=={}) ({})in({}) not({}) -{} ({}/{})"""
TREES = st.recursive(
    st.sampled_from(ATOMS.split()),
    lambda part: st.builds(str.format, st.sampled_from(FORMS.split()), part, part),
)


@settings(max_examples=600, derandomize=True, deadline=None)
@given(TREES, st.text(max_size=1), st.integers(0, 200))
def test_any_text_is_refused_with_a_fix_or_evaluated(tree, stray, at):
    text = f"always({tree})"
    try:
        found = check(text[:at] + stray + text[at:] if at < len(text) else text, STEPS, SCENE)
    except ConditionError as error:
        assert error.fix  # noqa: PT017
    else:
        assert found.curve().shape == found.breach.shape == (len(STEPS),)
        assert found.holds is not None or found.unread("a").fix
