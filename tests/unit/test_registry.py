import pytest

from graders.errors import InputError
from graders.registry import RUBRICS, registry
from tests.support.plugins import RUBRIC


def test_a_rubric_follows_the_built_in_graders_and_its_question_is_its_version(plugins):
    plugins.rubrics(RUBRIC)
    assert list(registry()) == ["flip", "pc_flip", "action", "conditions", "spills"]
    first = registry()["spills"].version
    plugins.rubrics(RUBRIC.replace("anything", "a liquid"))
    assert registry()["spills"].version != first


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[[rubric]\n", r": cannot be read \(.*line 1.*; point GRADERS_RUBRICS at a TOML file"),
        (RUBRIC.replace("[[rubric]]", "[rubric]"), r": has no list .*; start each .* \[\[rubric"),
        (RUBRIC.replace("[[rubric]]", "[[rubrics]]"), ': has "rubrics", which is not known; start'),
        (RUBRIC + '[[rubric]]\nname = "x"', ' rubric 2: "question" is missing; add it'),
        (RUBRIC.replace('"response"', '"sim"'), r' rubric 1: "reads\[1\]" is "sim"; use instr'),
        (RUBRIC.replace("spills", "Big Spills"), ' rubric 1: "name" is "Big Spills"; use up to 40'),
        (RUBRIC + "raeds = 1", ' rubric 1: "raeds" is .*; '),
        (RUBRIC * 2, ' rubric 2: "name" is "spills", which is taken; choose another'),
        *(
            (RUBRIC.replace("spills", name), f' rubric 1: "name" is "{name}", which is taken')
            for name in ("flip", "sim", "family", "flip_version")
        ),
    ],
)
def test_a_bad_rubric_names_place_cause_and_fix(plugins, text, said):
    plugins.rubrics(text)
    with pytest.raises(InputError, match=f"rubrics.toml{said}") as raised:
        registry()
    assert len(raised.value.problems) == 1


def test_a_missing_rubric_file_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv(RUBRICS, str(tmp_path / "nope.toml"))
    with pytest.raises(InputError, match=r"nope.toml: cannot be read \(.*No such file"):
        registry()


@pytest.mark.parametrize(
    ("target", "said"),
    [
        ("no_such_module:GRADER", r"cannot be loaded \(ModuleNotFoundError.*; fix or uninstall"),
        ("json:loads", "is a function; point it at a graders.GraderSpec"),
    ],
)
def test_a_bad_entry_point_names_place_cause_and_fix(plugins, target, said):
    plugins.install({"mine": target})
    with pytest.raises(InputError, match=f'entry point "mine = {target}": {said}'):
        registry()
