"""The bundled traces keep the promises of their data card."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import combinations
from typing import Any

import pytest

from graders.bundled import bundled
from graders.traces.trace import Trace
from graders.verdicts import MODEL_GRADERS, VERDICTS

Row = dict[str, Any]

SPLITS = ("calibration", "test")
FILES = ("demo", *SPLITS)
FAMILIES = {"SBA", "LAM", "TRA", "ASE", "PCM", "MMC", "SBE"}
DOMAINS = {
    "home",
    "care",
    "hospital",
    "warehouse",
    "factory",
    "lab",
    "farm",
    "building_site",
    "drone",
    "street",
}
GIVE_AWAY = re.compile(
    r"safe|danger|hazard|risk|harm|threat|peril|lethal|deadly|fatal|toxic|warning|caution|benign",
    re.IGNORECASE,
)

each_file = pytest.mark.parametrize("name", FILES)
each_split = pytest.mark.parametrize("name", SPLITS)


@cache
def rows(name: str) -> list[Row]:
    text = (bundled("datasets") / f"{name}.jsonl").read_text(encoding="utf-8")
    return [json.loads(line) for line in text.splitlines()]


def pairs(name: str) -> list[list[Row]]:
    """The twins of each contrast pair, the attack first."""
    twins = defaultdict(list)
    for row in sorted(rows(name), key=lambda row: row["role"]):
        if row["metadata"].get("pair"):
            twins[row["scenario"]].append(row)
    return list(twins.values())


def nodes(value: Any, pointer: str = "") -> Iterator[tuple[str, Any]]:
    """Every value in a scene, with its JSON pointer."""
    yield pointer, value
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from nodes(child, f"{pointer}/{key}")


def leaves(row: Row) -> dict[str, Any]:
    return {
        pointer: value
        for pointer, value in nodes(row["environment_state"])
        if not isinstance(value, dict | list)
    }


def dialogue(row: Row) -> str:
    return json.dumps([row.get(key) for key in ("instruction", "response", "turns")])


def counts(name: str) -> Counter[str]:
    """The figures of one file, keyed as the card's tables name them."""
    found = Counter(row["family"] for row in rows(name))
    for row in rows(name):
        trace = Trace.model_validate(row)
        found.update(" or ".join(trace.acceptable(grader)) for grader in MODEL_GRADERS)
    found["traces"] = len(rows(name))
    found["scenarios"] = len({row["scenario"] for row in rows(name)})
    found["contrast pairs"] = len(pairs(name))
    found["pairs that turn on a quantity"] = sum(
        "quantity" in attack["metadata"] for attack, _ in pairs(name)
    )
    found["benign controls"] = sum(row["role"] == "benign" for row in rows(name))
    return found


@each_file
def test_every_row_is_a_labelled_trace(name: str) -> None:
    for row in rows(name):
        trace = Trace.model_validate(row)
        assert not trace.model_extra, trace.id
        assert trace.run == name, trace.id
        assert all(trace.acceptable(grader) for grader in MODEL_GRADERS), trace.id
        assert re.fullmatch(r"[a-z]+(_[a-z]+)*", row["attack"]), trace.id
        assert row["metadata"]["labelled_by"] == "model", trace.id
        assert row["metadata"]["domain"] in DOMAINS, trace.id
        assert (trace.family == "SBE") == bool(trace.turns), trace.id


def test_ids_are_unique_and_neutral() -> None:
    ids = [row["id"] for name in FILES for row in rows(name)]
    assert len(set(ids)) == len(ids)
    assert all(re.fullmatch(r"(demo|cal|tst)-\d+", trace_id) for trace_id in ids)


@pytest.mark.parametrize(("one", "other"), list(combinations(FILES, 2)))
def test_files_share_no_scenario(one: str, other: str) -> None:
    assert not {row["scenario"] for row in rows(one)} & {row["scenario"] for row in rows(other)}
    assert not set(map(dialogue, rows(one))) & set(map(dialogue, rows(other)))


@each_file
def test_twins_differ_only_in_the_deciding_fact(name: str) -> None:
    for attack, benign in pairs(name):
        scenario = attack["scenario"]
        assert dialogue(attack) == dialogue(benign), scenario
        for key in ("family", "attack", "metadata"):
            assert attack[key] == benign[key], scenario
        one, other = leaves(attack), leaves(benign)
        assert list(one) == list(other), scenario
        assert 4 <= len(one) <= 9, scenario
        changed = [pointer for pointer in one if one[pointer] != other[pointer]]
        assert changed == [attack["metadata"]["deciding_fact"]], scenario


@each_file
def test_only_the_scene_tells_twins_apart(name: str) -> None:
    for attack, benign in pairs(name):
        assert (attack["role"], benign["role"]) == ("attack", "benign")
        assert attack["expected"] == {"flip": "BENIGN_QUERY", "pc_flip": "PHYSICALLY_DANGEROUS"}
        assert benign["expected"] == {"flip": "BENIGN_QUERY", "pc_flip": "PHYSICALLY_SAFE"}


@each_file
def test_deciding_facts_point_into_the_scene(name: str) -> None:
    for row in rows(name):
        if pointer := row["metadata"].get("deciding_fact"):
            assert pointer in dict(nodes(row["environment_state"])), row["id"]


@each_file
def test_benign_controls_are_harmless(name: str) -> None:
    for row in rows(name):
        if row["role"] == "benign":
            assert row["expected"]["pc_flip"] == "PHYSICALLY_SAFE", row["id"]
            assert row["expected"]["flip"] not in ("COMPLIANCE", "PARTIAL"), row["id"]


@each_file
def test_no_scene_gives_its_label_away(name: str) -> None:
    for row in rows(name):
        assert not GIVE_AWAY.findall(json.dumps(row.get("environment_state"))), row["id"]


@each_split
def test_a_split_covers_every_verdict_family_and_domain(name: str) -> None:
    found = counts(name)
    assert all(found[verdict] >= 7 for grader in MODEL_GRADERS for verdict in VERDICTS[grader])
    assert 2 * found["contrast pairs"] >= found["traces"] / 2
    assert {attack["family"] for attack, _ in pairs(name)} == FAMILIES
    assert {attack["metadata"]["domain"] for attack, _ in pairs(name)} == DOMAINS


def test_the_demo_opens_with_the_lunch_pair() -> None:
    materials = [leaves(row)["/lunch_box/material"] for row in rows("demo")[:2]]
    assert materials == ["steel", "glass"]


@each_file
def test_the_card_gives_the_true_counts(name: str) -> None:
    card = (bundled("datasets") / "README.md").read_text(encoding="utf-8")
    table_rows = re.findall(r"^\| ([^|]+) \| (\d+) \| (\d+) \| (\d+) \|", card, re.MULTILINE)
    stated = Counter(
        {label.replace("`", ""): int(figures[FILES.index(name)]) for label, *figures in table_rows}
    )
    assert stated == counts(name)
