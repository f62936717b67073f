"""Numbers as they are printed."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

STAR_LEVELS = (0.1, 0.05, 0.01)
STAR_NOTE = ", ".join(f"{'*' * (k + 1)} p < {level}" for k, level in enumerate(STAR_LEVELS))
_MOST_DECIMALS = 8
_MOST_LISTED = 8


class Figure(NamedTuple):
    """A formatted number. Every other cell of a table is the user's text, and is escaped."""

    text: str
    stars: int = 0


def stars(pvalue: float) -> int:
    return sum(pvalue < level for level in STAR_LEVELS)


def decimals_for(values: Iterable[float], significant: int, least: int) -> int:
    """Enough to give each of `values` its `significant` digits, unless it is tiny."""
    needs = [significant - 1 - math.floor(math.log10(abs(v))) for v in values if 0 < abs(v) < math.inf]
    return max([least, *(need for need in needs if need <= _MOST_DECIMALS)])


def fixed(value: float, decimals: int) -> str:
    if math.isnan(value):
        return ""
    if abs(value) >= 1e9 or (value != 0 and abs(value) < 10.0 ** min(-decimals, -5)):
        return f"{value:.3e}"
    return f"{value:z.{decimals}f}"


def readable(value: float) -> str:
    """Three decimals, or three significant digits if that is more."""
    return fixed(value, decimals_for([value], 3, 3))


def share(value: float) -> str:
    """Such as an R-squared."""
    return fixed(round(value, 3), 3)


def listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {more:,} more" if more > 0 else "")


def probability(value: float) -> str:
    return "<0.001" if value < 0.001 else fixed(value, 3)
