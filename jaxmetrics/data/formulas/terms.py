"""Finding a coefficient by name, whatever the spacing, the power sign and the order in an interaction."""

import functools
import itertools
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxmetrics.data.formulas.frames import suggestion
from jaxmetrics.runtime.faults import UnknownNameError


def squeeze(text: str) -> str:
    return "".join(unicodedata.normalize("NFC", text).split()).replace("**", "^").replace('"', "'")


@functools.lru_cache(maxsize=64)
def spellings(names: tuple[str, ...]) -> dict[str, str]:
    """Each name by its squeezed spellings. A spelling that two names share means neither."""
    found: dict[str, set[str]] = {}
    for name in names:
        parts = squeeze(name).split(":")
        for order in itertools.permutations(parts) if len(parts) <= 3 else [tuple(parts)]:
            for spelling in (":".join(order), f"`{':'.join(order)}`"):
                found.setdefault(spelling, set()).add(name)
    return {spelling: min(owners) for spelling, owners in found.items() if len(owners) == 1}


def canonical(name: str, names: Sequence[str], kind: str = "term") -> str:
    if name in names:
        return name
    if (found := spellings(tuple(names)).get(squeeze(str(name)))) is None:
        raise UnknownNameError(f"the fit has no {kind} {name!r}{suggestion(name, names)}")
    return found


def positions_of(
    name: str, names: Sequence[str], terms: Mapping[str, list[int]], kind: str = "term"
) -> list[int]:
    """Of one column, or of all those of a term such as `C(region)`."""
    if name in terms:
        return terms[name]
    name = canonical(name, [*names, *(term for term in terms if term not in names)], kind)
    return terms.get(name) or [names.index(name)]


class Coefficients(Mapping[str, Any]):
    """A vector by term, for a user's function of the coefficients."""

    def __init__(self, names: Sequence[str], values: Any, dropped: Sequence[str]) -> None:
        self._names, self._values, self._dropped = names, values, dropped

    def __getitem__(self, name: str) -> Any:
        if (name := canonical(name, self._names)) in self._dropped:
            raise UnknownNameError(f"{name} was dropped as collinear, so it has no estimate")
        return self._values[self._names.index(name)]

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._names if name not in self._dropped)

    def __len__(self) -> int:
        return len(self._names) - len(self._dropped)


class TermIndex(pd.Index):
    """An index of terms in which `I(x**2)` finds `I(x^2)`."""

    def _respelt(self, key: Any) -> Any:
        if not isinstance(key, str) or super().__contains__(key):
            return key
        return spellings(tuple(map(str, self))).get(squeeze(key), key)

    def __contains__(self, key: Any) -> bool:
        return super().__contains__(self._respelt(key))

    def get_loc(self, key: Any) -> Any:
        if isinstance(key, str) and key not in self:
            raise UnknownNameError(f"the fit has no term {key!r}{suggestion(key, self)}")
        return super().get_loc(self._respelt(key))

    def get_indexer(self, target: Any, *args: Any, **options: Any) -> np.ndarray:
        return super().get_indexer([self._respelt(key) for key in target], *args, **options)


def term_index(names: Iterable[str]) -> pd.Index:
    index = pd.Index(list(names), dtype=object, name="term")
    index.__class__ = TermIndex  # the constructor picks its class from the dtype alone
    return index
