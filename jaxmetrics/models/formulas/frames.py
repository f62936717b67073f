"""pandas, Polars and Arrow frames, read a column at a time into a few plain types."""

import difflib
import re
import sys
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

# Such as "$1 200,5" or "(12%)".
_NUMBER_AS_TEXT = re.compile(r"[\s(<>$€£¥+\-\N{MINUS SIGN}]*[.,]?\d[\d.,'\s]*([eE][+-]?\d+)?[\s)%‰$€£¥]*")
_NUMERIC_OBJECTS = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}
_LARGEST_EXACT = 2**53
_MOST_KEYS = 8


def suggestion(name: str, names: Iterable[str]) -> str:
    """The end of a message about a name that was not found."""
    lowered = {str(known).lower(): known for known in names}
    nearest = difflib.get_close_matches(str(name).lower(), lowered, n=1, cutoff=0.4)
    if nearest:
        return f"; the nearest is {lowered[nearest[0]]!r}"
    return f"; there are {', '.join(map(repr, list(lowered.values())[:8]))}{', ...' * (len(lowered) > 8)}"


def _from_narwhals(series: nw.Series) -> pd.Series:
    dtype = series.dtype
    if dtype.is_integer() and series.null_count():
        return pd.Series(pd.arrays.IntegerArray(series.fill_null(0).to_numpy(), series.is_null().to_numpy()))
    if dtype == nw.Categorical or dtype == nw.Enum:
        ordered = series.cat.get_categories().to_list() if nw.is_ordered_categorical(series) else None
        return pd.Series(pd.Categorical(series.to_list(), ordered))
    if dtype == nw.Datetime:
        series = series.dt.replace_time_zone(None)
    return pd.Series(series.to_numpy(), copy=False)


def plain(series: pd.Series) -> pd.Series:
    """Numbers become float64, which cannot overflow. Whole numbers too large for it stay, as labels."""
    if isinstance(series.dtype, pd.ArrowDtype) and series.dtype.kind not in "iuf":
        series = series.array.__arrow_array__().to_pandas(date_as_object=False)
    if series.dtype == object:
        kind = pd.api.types.infer_dtype(series)
        if kind in _NUMERIC_OBJECTS:
            series = series.astype("Int64") if kind == "integer" else series.fillna(np.nan).astype(float)
        elif kind in ("date", "datetime"):
            series = pd.to_datetime(series)
        elif kind == "boolean":
            series = series.astype("boolean")
    kind = series.dtype.kind
    if kind == "b":
        return series if series.hasnans else series.astype(bool)
    if kind not in "iuf" or series.dtype == np.float64:
        return series
    values = series.to_numpy(float, na_value=np.nan)
    is_label = kind != "f" and (np.abs(values) >= _LARGEST_EXACT).any()
    return series if is_label else pd.Series(values, name=series.name, copy=False)


def is_numeric(series: pd.Series) -> bool:
    return series.dtype.kind in "biuf"


def is_text(series: pd.Series) -> bool:
    return series.dtype == object or isinstance(series.dtype, pd.StringDtype)


def refuse_numbers_as_text(name: str, series: pd.Series) -> None:
    """Text that is mostly numbers was probably meant as numbers, and cannot be read without guessing."""
    if not is_text(series):
        return
    values = [str(value) for value in series.dropna().unique()[:1000]]
    if values and 2 * sum(bool(_NUMBER_AS_TEXT.fullmatch(value)) for value in values) >= len(values):
        unreadable = pd.to_numeric(pd.Series(values), errors="coerce").isna()
        raise ValueError(
            f"{name!r} holds numbers as text, such as {values[int(unreadable.argmax())]!r}. Convert it "
            f"to numbers, or write C({name if name.isidentifier() else f'`{name}`'}) to make it a category"
        )


def numbers(name: str, series: pd.Series) -> np.ndarray:
    """A column that must hold numbers, with NaN for the gaps."""
    if is_numeric(series):
        return series.to_numpy(float, na_value=np.nan)
    refuse_numbers_as_text(name, series)
    example = "".join(f", such as {value!r}" for value in series.dropna()[:1])
    raise ValueError(f"{name!r} must hold numbers; it holds {series.dtype}{example}")


def _from_mapping(columns: Mapping[Any, Any]) -> pd.DataFrame:
    shapes = {name: np.shape(column) for name, column in columns.items()}
    if len(distinct := set(shapes.values()) - {()}) > 1 or any(len(shape) > 1 for shape in distinct):
        listed = ", ".join(f"{name!r} {shape}" for name, shape in shapes.items())
        raise ValueError(f"the columns must be vectors of one length; their shapes are {listed}")
    return pd.DataFrame(dict(columns), index=None if distinct else [0])


def is_lazy(data: Any) -> bool:
    dataset = sys.modules.get("pyarrow.dataset")
    return nw.dependencies.is_polars_lazyframe(data) or (
        dataset is not None and isinstance(data, dataset.Dataset)
    )


class Frame:
    """A user's table. The named levels of a pandas index count as columns."""

    def __init__(self, data: Any) -> None:
        if is_lazy(data):
            raise TypeError("this needs the rows in memory; give data.collect() or data.to_table()")
        if isinstance(data, Mapping):
            data = _from_mapping(data)
        if isinstance(data, pd.DataFrame):
            self._data: Any = data.copy(deep=False)  # later edits to the user's frame do not reach it
            self.index, levels = data.index, [name for name in data.index.names if name is not None]
        elif nw.dependencies.is_into_dataframe(data):
            self._data = nw.from_native(data, eager_only=True).clone()
            self.index, levels = pd.RangeIndex(len(self._data)), []
        else:
            raise TypeError(
                "data must be a pandas or Polars DataFrame, an Arrow Table or a dict of columns; "
                f"got {type(data).__name__}"
            )
        labels = list(self._data.columns)
        self.columns = tuple(unicodedata.normalize("NFC", str(label)) for label in labels)
        self._labels = {str(name): name for name in levels} | dict(zip(self.columns, labels, strict=True))
        self.names, self._levels = tuple(self._labels), set(map(str, levels)) - set(self.columns)
        self._is_by_position = self.index.identical(pd.RangeIndex(len(self.index)))
        self._read: dict[str, pd.Series] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_read": {}}

    def __len__(self) -> int:
        return len(self.index)

    def _raw(self, name: str) -> pd.Series:
        name = unicodedata.normalize("NFC", name)
        if name not in self._labels:
            raise ValueError(f"the data has no column {name!r}{suggestion(name, self.names)}")
        if name in self._levels:
            return pd.Series(self.index.get_level_values(self._labels[name]))
        column = self._data[self._labels[name]]
        if isinstance(column, pd.DataFrame):
            raise ValueError(f"the data has {column.shape[1]} columns named {name!r}")
        if not isinstance(column, pd.Series):
            return _from_narwhals(column)
        return column if self._is_by_position else column.reset_index(drop=True)

    def __getitem__(self, name: str) -> pd.Series:
        """The column, indexed by position."""
        if name not in self._read:
            self._read[name] = plain(self._raw(name))
        return self._read[name]

    def take(self, rows: np.ndarray) -> Any:
        """As data for another `Frame`."""
        return self._data.iloc[rows] if isinstance(self._data, pd.DataFrame) else self._data[rows.tolist()]

    def several(self, given: Any) -> list[Any]:
        """The columns of an option that takes one or a list of them."""
        if not isinstance(given, list | tuple):
            return [given]
        if len(given) == len(self) and not all(np.ndim(one) or one in self.names for one in given):
            return [given]
        return list(given) if 0 < len(given) <= _MOST_KEYS else [given]

    def option(self, role: str, given: Any) -> pd.Series:
        """The column that an option such as `weights` names or holds. The result's name is for messages."""
        if isinstance(given, str):
            return self[given].rename(given)
        if np.shape(given) != (len(self),):
            if not len(self):  # as in the header of data that is read in batches
                raise ValueError(f"{role} must be a column's name here; got {type(given).__name__}")
            raise ValueError(
                f"{role} must be a column's name, or have a value for each of the {len(self)} rows; "
                f"got shape {np.shape(given)}"
            )
        if isinstance(given, pd.Series) and not given.index.equals(self.index):
            raise ValueError(f"{role} is a Series whose index is not the data's; make it a column")
        name = getattr(given, "name", None) or role
        return plain(pd.Series(given).reset_index(drop=True)).rename(str(name))
