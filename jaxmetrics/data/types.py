"""The types of what the functions on frames take."""

from collections.abc import Mapping, Sequence
from typing import Protocol, TypeAlias, TypedDict

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike


class _Table(Protocol):
    """Of Polars or Arrow, in memory or not."""

    @property
    def schema(self) -> object: ...


DataLike: TypeAlias = pd.DataFrame | _Table | Mapping[str, ArrayLike]
Column: TypeAlias = str | pd.Series | ArrayLike
"""Its name, or a value per row."""
SomeColumns: TypeAlias = Column | Sequence[Column]
Numbers: TypeAlias = float | Sequence[float] | np.ndarray


class _Shared(TypedDict, total=False):
    weights: Column | None
    time: Column | None
    unit: Column | None
    progress: bool


class RowKeywords(_Shared, total=False):
    """Those of `ols` that say what the rows are."""

    freq_weights: Column | None


class GlsKeywords(_Shared, total=False):
    vcov: str | None
    cluster: SomeColumns | None
    lags: int | None


class Keywords(RowKeywords, GlsKeywords, total=False):
    """All those of `ols` but `by`."""
