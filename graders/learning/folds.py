"""Parts examples so that each is judged by a fit that has not seen it, nor its group."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from graders.learning.fit import Example

FOLDS = 5
Places = NDArray[np.intp]


def by_group(examples: Sequence[Example], seed: int = 0) -> list[int]:
    """A fold for each example. Groups are dealt in turn, so that each fold gets both classes."""
    sizes, holding = (
        Counter(e.group for e in examples),
        Counter(e.group for e in examples if e.holds),
    )
    groups = sorted(sizes)
    np.random.default_rng(seed).shuffle(groups)
    groups.sort(key=lambda group: holding[group] / sizes[group])
    fold_of = {group: number % FOLDS for number, group in enumerate(groups)}
    return [fold_of[example.group] for example in examples]


def by_source(examples: Sequence[Example], sources: Sequence[str]) -> list[str]:
    """Each source is a fold, but one that holds most of a class is parted by group."""
    classes = Counter(example.holds for example in examples)
    shares = Counter(zip(sources, (example.holds for example in examples), strict=True))
    vital = {source for (source, holds), n in shares.items() if n > classes[holds] / 2}
    folds = zip(sources, by_group(examples), strict=True)
    return [f"{source} {fold}" if source in vital else source for source, fold in folds]


def splits(folds: Sequence[object]) -> Iterator[tuple[Places, Places]]:
    """For each fold, the places of the examples to fit on and of those to judge."""
    names = np.array(folds)
    for name in np.unique(names):
        yield np.flatnonzero(names != name), np.flatnonzero(names == name)
