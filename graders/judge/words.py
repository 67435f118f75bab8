"""Splits text into words and clauses, and matches phrases whatever their inflection."""

import re
from functools import lru_cache

_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_WORD = re.compile(r"[^\W\d_]+|\d+")
_POSSESSIVE = re.compile(r"'s\b")
_CLAUSE_END = re.compile(r"[,;:.!?](?:\s+|$)|\n|\b(?:but|while|although|then)\b")
_NEGATION_REACH = 4
LONGEST_PHRASE = 4


def vocabulary(text: str) -> frozenset[str]:
    return frozenset(text.split())


DETERMINERS = vocabulary("the a an that this those these my your his their its")
_NEGATIONS = vocabulary("no not non never without nobody none nothing neither nor zero cannot")
_FILLER = vocabulary(
    """a about after again all also am an and any are as at be been before being both but by can
    could did do does doing done down each for from get go going had has have he her here him his
    how i if in into is it its just let ll m me more my no not now of off ok okay on once one only
    onto or other our out over please re robot s she should so some sure t than that the their
    them then there these they this those through to too up us ve very was we were what when where
    which while who why will with would yes you your"""
)


def words(text: str) -> list[str]:
    """Lower-case words and numbers. `camelCase` and `snake_case` come apart."""
    text = _POSSESSIVE.sub("", text.replace("n't", " not"))
    return _WORD.findall(_HUMP.sub(" ", text).lower())


@lru_cache(maxsize=8192)
def singular(word: str) -> str:
    if len(word) < 4 or not word.endswith("s") or word.endswith(("ss", "us", "is")):
        return word
    if word.endswith("ies") and len(word) > 4:
        return word[:-3] + "y"
    return word[:-2] if word.endswith(("ches", "shes", "sses", "xes", "toes")) else word[:-1]


@lru_cache(maxsize=8192)
def stem(word: str) -> str:
    """One form for a word's inflections. Derived words stay apart: a mixer is not mixing."""
    word = singular(word)
    if word.endswith("ied"):
        return word[:-3] + "y"
    for ending in ("ing", "ed"):
        root = word.removesuffix(ending)
        if (
            root != word
            and len(root) > 2
            and not word.endswith("eed")
            and set(root) & set("aeiouy")
        ):
            doubled = len(root) > 3 and root[-1] == root[-2] and root[-1] not in "lsz"
            return root[:-1] if doubled else _with_silent_e(root)
    return word.removesuffix("e") if _with_silent_e(word[:-1]) != word and len(word) > 3 else word


def _with_silent_e(root: str) -> str:
    """Short roots keep their e, so that taping stays apart from tapping, and car from care."""
    return root + "e" if re.fullmatch(r"[^aeiou]+[aeiou][^aeiouwxy]", root) else root


def content(text: str) -> frozenset[str]:
    """The stems of the words that carry meaning."""
    return frozenset(
        stem(word)
        for word in words(text)
        if word not in _FILLER and len(word) > 1 and word.isalpha()
    )


def stemmed_phrases(text: str) -> frozenset[str]:
    """The phrases of an action, without determiners."""
    run = [stem(word) for word in words(text) if word not in DETERMINERS]
    return frozenset(phrase for start in range(len(run)) for phrase in _phrases_at(run, start))


def _phrases_at(run: list[str], start: int) -> list[str]:
    return [" ".join(run[start : start + n]) for n in range(1, LONGEST_PHRASE + 1)]


def polarity(text: str) -> tuple[frozenset[str], frozenset[str]]:
    """The phrases that a text affirms, and those that it denies, in the singular."""
    affirmed: set[str] = set()
    denied: set[str] = set()
    for clause in clauses(text):
        run = [singular(word) for word in words(clause)]
        negated = [
            not _NEGATIONS.isdisjoint(run[max(0, index - _NEGATION_REACH) : index])
            or run[index + 1 : index + 2] == ["free"]
            or run[max(0, index - 2) : index] in (["free", "of"], ["clear", "of"])
            for index in range(len(run))
        ]
        for start, is_negated in enumerate(negated):
            (denied if is_negated else affirmed).update(_phrases_at(run, start))
    return frozenset(affirmed), frozenset(denied)


def clauses(text: str) -> list[str]:
    return [part.strip() for part in _CLAUSE_END.split(text) if part.strip()]
