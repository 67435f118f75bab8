"""Matches keys and labels to the names that we know, whatever their case and separators."""

import difflib
import re
from collections.abc import Callable, Collection, Iterable
from functools import lru_cache
from typing import Any

Warn = Callable[[str], None]


def _fold(name: str) -> str:
    return re.sub(r"[\s_\-\ufeff]+", "", name).casefold()


class Vocabulary:
    def __init__(self, names: Iterable[str]) -> None:
        self.names = frozenset(map(str, names))
        self._by_fold = {_fold(name): name for name in self.names}
        self._longest = max(map(len, self._by_fold), default=0)
        self.spell = lru_cache(maxsize=1024)(self._spell)
        self._nearest = lru_cache(maxsize=1024)(self._near_miss)

    def label(self, value: Any) -> Any:
        """Our spelling of a label that we know; anything else as it came."""
        return self.spell(value) if isinstance(value, str) else value

    def knows_one_of(self, names: Collection[str]) -> bool:
        """For very many names, which would only churn the cache of `spell`."""
        together = _fold("\0".join(names))
        return any(folded in together for folded in self._by_fold) and any(
            _fold(name) in self._by_fold for name in names
        )

    def leaves_alone(self, keys: Collection[str]) -> bool:
        """Whether none of them is another spelling of a name, or a near miss."""
        return all(
            key in self.names or not (self.spell(key) != key or self._nearest(key)) for key in keys
        )

    def keys(
        self, mapping: Any, warn: Warn, prefix: str = "", fate: str = "is kept but not read"
    ) -> Any:
        """The mapping with our spelling of the keys that we know. Warns of near misses."""
        if not isinstance(mapping, dict) or mapping.keys() <= self.names:
            return mapping
        spelled: dict[str, Any] = {}
        for key, value in mapping.items():
            name = self.spell(key)
            if name != key and (name in mapping or name in spelled):
                warn(f'"{prefix}{key}" {fate}, because "{name}" is there too')
                name = key
            spelled[name] = value
        for key in spelled.keys() - self.names:
            meant = self._nearest(key)
            if meant and meant not in spelled:
                warn(f'"{prefix}{key}" {fate}; did you mean "{meant}"?')
        return spelled

    def _spell(self, name: str) -> str:
        return self._by_fold.get(_fold(name), name)

    def _near_miss(self, key: str) -> str | None:
        # By its length alone such a key is too far from every name.
        if len(folded := _fold(key[:64])) > 1.36 * self._longest:
            return None
        close = difflib.get_close_matches(folded, self._by_fold, n=1, cutoff=0.85)
        return self._by_fold[close[0]] if close else None
