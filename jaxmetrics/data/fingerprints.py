"""Whether each pass over a stream reads the rows that the first did."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxmetrics.data.formulas.columns import is_numeric
from jaxmetrics.runtime.faults import InputError

_ODD = np.uint64(0x9E3779B97F4A7C15)
_GAP = np.array(np.nan).view(np.uint64)
_MODULUS = 2**64


def _row_hashes(columns: Sequence[pd.Series]) -> np.ndarray:
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        # A gap must hash alike in every type, since a chunk's type may depend on its gaps.
        if is_numeric(column):
            hashes += column.to_numpy(float, na_value=np.nan).view(np.uint64)
        else:
            hashes += np.where(column.isna(), _GAP, pd.util.hash_pandas_object(column, index=False))
        hashes *= _ODD
        hashes ^= hashes >> np.uint64(32)
    return hashes


@dataclasses.dataclass
class Fingerprints:
    """What the passes so far have seen."""

    contents: tuple[int, int] | None = None
    """The count of rows, and a hash of them that does not depend on their order."""
    prefixes: dict[int, int] = dataclasses.field(default_factory=dict)
    """By count, a hash of the first rows that does."""

    def of_pass(self, in_order: bool) -> "Pass":
        return Pass(self, in_order)


@dataclasses.dataclass
class Pass:
    known: Fingerprints
    in_order: bool
    rows: int = 0
    contents: int = 0
    prefix: int = 0

    def add(self, columns: Sequence[pd.Series]) -> None:
        """Raises before a chunk that is known to differ can be used."""
        hashes = _row_hashes(columns)
        places = np.arange(2 * self.rows + 1, 2 * (self.rows + len(hashes)), 2, dtype=np.uint64)
        self.rows += len(hashes)
        self.contents = (self.contents + int(hashes.sum())) % _MODULUS
        self.prefix = (self.prefix + int(hashes @ places)) % _MODULUS
        if self.known.contents and self.rows > self.known.contents[0]:
            self.finish()
        if self.known.prefixes.setdefault(self.rows, self.prefix) != self.prefix and self.in_order:
            raise InputError(
                "the data changed between passes, or its rows came in another order, and this needs the same "
                "order each time. A lazy unique, join or group_by may reorder them: sort after it, or collect"
            )

    def finish(self) -> None:
        self.known.contents = self.known.contents or (self.rows, self.contents)
        if self.known.contents != (self.rows, self.contents):
            raise InputError(
                "the data changed between passes: its rows are not those that were first read. Fit again if "
                "a file was rewritten, and collect a query whose result varies"
            )
