"""pandas, Polars and Arrow frames, read a column at a time."""

import difflib
import re
import sys
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, Protocol, TypeVar

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from jaxmetrics.data.formulas.columns import as_column
from jaxmetrics.runtime.faults import InputError

T = TypeVar("T")

_MOST_KEYS = 8
_UNNAMED_LEVEL = re.compile(r"__index_level_\d+__")  # Arrow's name for one
_TIMES = ("date", "datetime", "datetime64", "period")


def suggestion(name: str, names: Iterable[str]) -> str:
    """The end of a message about a name that was not found."""
    lowered = {str(known).lower(): known for known in names if known != name}
    nearest = difflib.get_close_matches(str(name).lower(), lowered, n=1, cutoff=0.4)
    if nearest:
        return f"; the nearest is {lowered[nearest[0]]!r}"
    return (
        f"; there are {', '.join(map(repr, list(lowered.values())[:8]))}{', ...' if len(lowered) > 8 else ''}"
    )


def _shape(values: Any) -> tuple[int, ...]:
    """Without converting a Polars or an Arrow column, which may lose it or fail."""
    is_foreign = type(values).__module__.startswith(("polars.series", "pyarrow"))
    return (len(values),) if is_foreign and hasattr(values, "__len__") else np.shape(values)


def _from_mapping(columns: Mapping[Any, Any]) -> pd.DataFrame:
    shapes = {name: _shape(column) for name, column in columns.items()}
    if len(distinct := set(shapes.values()) - {()}) > 1 or any(len(shape) > 1 for shape in distinct):
        listed = ", ".join(f"{name!r} {shape}" for name, shape in shapes.items())
        raise InputError(f"the columns must be vectors of one length; their shapes are {listed}")
    # A Series keeps its labels, by which pandas aligns it.
    arrays = {
        name: as_column(column).array if shapes[name] and not isinstance(column, pd.Series) else column
        for name, column in columns.items()
    }
    return pd.DataFrame(arrays, index=None if distinct else [0])


def is_lazy(data: Any) -> bool:
    dataset = sys.modules.get("pyarrow.dataset")
    return nw.dependencies.is_polars_lazyframe(data) or (
        dataset is not None and isinstance(data, dataset.Dataset)
    )


class Neighbours(Protocol):
    """Finds other periods' rows in a fit's frame, or in new data."""

    def earlier(self, frame: "Frame", periods: int, term: str) -> np.ndarray:
        """For each row, the row that many periods before it, or -1."""

    def refuse_other_order(self, frame: "Frame", groups: np.ndarray | None, term: str) -> None:
        """For a term that goes by the order of the rows, within `groups` or over them all."""


class Frame:
    """A user's table. The levels of a pandas index count as columns, also where Arrow has stored them.

    Attributes:
        columns: Those that `.` may stand for.
        names: Those that a formula may use.
        neighbours: The fit's timeline, once it is declared.
    """

    neighbours: Neighbours | None = None
    _stored_levels: tuple[str, ...] = ()
    _used: frozenset[str] | None = None
    _is_reduced = False

    def __init__(self, data: Any) -> None:
        if is_lazy(data):
            raise TypeError("this needs the rows in memory; give data.collect() or data.to_table()")
        if isinstance(data, Mapping):
            data = _from_mapping(data)
        if isinstance(data, pd.DataFrame):
            self._data: Any = data.copy(deep=False)  # later edits to the user's frame do not reach it
            self.index = data.index
        elif nw.dependencies.is_into_dataframe(data):
            self._data = nw.from_native(data, eager_only=True).clone()
            self.index = pd.RangeIndex(len(self._data))
            stored = (getattr(data.schema, "pandas_metadata", None) or {}).get("index_columns", ())
            self._stored_levels = tuple(
                name for name in self._data.columns if name in stored or _UNNAMED_LEVEL.fullmatch(name)
            )
        else:
            raise TypeError(
                "data must be a pandas or Polars DataFrame, an Arrow Table or a dict of columns; "
                f"got {type(data).__name__}"
            )
        self._name_columns()

    def _name_columns(self) -> None:
        own = {unicodedata.normalize("NFC", str(label)): label for label in self._data.columns}
        levels = {
            f"__index_level_{k}__" if name is None else str(name): k if name is None else name
            for k, name in enumerate(self.index.names)
        }
        self._labels, self._levels = levels | own, set(levels) - set(own)
        self.names = tuple(name for name in self._labels if not _UNNAMED_LEVEL.fullmatch(name))
        self.columns = tuple(name for name in self.names if name in own and name not in self._stored_levels)
        self._read: dict[Hashable, Any] = {}

    def add(self, name: str, column: pd.Series) -> str:
        """A column that is not the user's, and that `.` leaves out. Returns its name, which is a new one."""
        while name in self._labels:
            name += "_"
        self._labels[name], self._read[name], self.names = name, column, (*self.names, name)
        return name

    def finish_reading(self) -> None:
        """The columns read so far are those that the fit uses, and that a pickle keeps."""
        self._used = frozenset(name for name in self._read if isinstance(name, str)).union(
            self._stored_levels
        )

    def __getstate__(self) -> dict[str, Any]:
        if self._used is None:
            return vars(self) | {"_read": {}}
        reduced = object.__new__(Frame)
        own = {name: self[name].array for name in self._labels if name in self._used - self._levels}
        vars(reduced).update(vars(self), _data=pd.DataFrame(own, self.index, copy=False), _is_reduced=True)
        reduced._name_columns()
        return vars(reduced)

    def __len__(self) -> int:
        return len(self.index)

    def _load(self, name: str) -> pd.Series:
        if name not in self._labels:
            if _UNNAMED_LEVEL.fullmatch(name):
                raise InputError("the fit took its time from the index, so the new data needs the same kind")
            kept = ". A pickled fit keeps only the columns that it uses" if self._is_reduced else ""
            raise InputError(f"the data has no column {name!r}{suggestion(name, self.names)}{kept}")
        if name in self._levels:
            return as_column(self.index.get_level_values(self._labels[name]))
        column = self._data[self._labels[name]]
        if isinstance(column, pd.DataFrame):
            raise InputError(f"the data has {column.shape[1]} columns named {name!r}")
        return as_column(column)

    def remembered(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self._read:
            self._read[key] = compute()
        return self._read[key]

    def __getitem__(self, name: str) -> pd.Series:
        """The column, indexed by position."""
        name = unicodedata.normalize("NFC", name)
        return self.remembered(name, lambda: self._load(name))

    def index_levels(self) -> dict[str, bool]:
        """Their names, and whether each holds dates or periods."""
        if self._stored_levels:
            columns = {name: self[name] for name in self._stored_levels}
            return {name: pd.api.types.infer_dtype(column) in _TIMES for name, column in columns.items()}
        levels = zip(self._labels, getattr(self.index, "levels", [self.index]), strict=False)
        return {name: level.inferred_type in _TIMES for name, level in levels}

    def several(self, given: Any) -> list[Any]:
        """The columns of an option that takes one or a list of them, if it is given."""
        if not isinstance(given, list | tuple):
            return [] if given is None else [given]
        if len(given) == len(self) and not all(_shape(one) or one in self.names for one in given):
            return [given]
        return list(given) if 0 < len(given) <= _MOST_KEYS else [given]

    def option(self, role: str, given: Any) -> pd.Series:
        """The column that an option such as `weights` names or holds. The result's name is for messages."""
        if isinstance(given, str):
            return self[given].rename("index" if given in self._levels and given not in self.names else given)
        if _shape(given) != (len(self),):
            if not len(self):  # as in the header of data that is read in batches
                raise InputError(f"{role} must be a column's name here; got {type(given).__name__}")
            raise InputError(
                f"{role} must be a column's name, or have a value for each of the {len(self)} rows; "
                f"got shape {_shape(given)}"
            )
        if isinstance(given, pd.Series) and not given.index.equals(self.index):
            raise InputError(f"{role} is a Series whose index is not the data's; make it a column")
        return as_column(given).rename(str(getattr(given, "name", None) or role))

    def holds(self, column: pd.Series) -> bool:
        """Whether an option's column is this frame's own of that name, and not one made from it."""
        name = unicodedata.normalize("NFC", str(column.name))
        if name not in self.columns:
            return False
        own = self._read[name] if name in self._read else self._load(name)
        return own.equals(column)

    def carried(self, given: Any) -> Any:
        """An option given after the fit, with the values of any column that a pickle would not keep."""
        if isinstance(given, list | tuple) and len(given) <= _MOST_KEYS:
            return [self.carried(one) for one in given]
        if isinstance(given, str) and self._used is not None and given not in self._used:
            return self[given].rename(given).set_axis(self.index)
        return given
