"""The one way into a column: values from pandas, Polars, Arrow, NumPy or a list, as a few plain types."""

import re
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from jaxmetrics.runtime.faults import InputError

# Such as "$1 200,5" or "(12%)".
_NUMBER_AS_TEXT = re.compile(r"[\s(<>$€£¥+\-\N{MINUS SIGN}]*[.,]?\d[\d.,'\s]*([eE][+-]?\d+)?[\s)%‰$€£¥]*")
_NUMERIC_OBJECTS = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}
_LARGEST_EXACT = 2**53

Columns = Mapping[str, pd.Series]
RowChoice = np.ndarray | slice


def _from_arrow_dictionary(array: Any) -> pd.Series:
    """Each chunk has a dictionary of its own, which may hold a null."""
    dictionaries = [as_column(chunk.dictionary) for chunk in array.chunks]
    numbers, levels = pd.factorize(pd.concat(dictionaries) if dictionaries else pd.Series([]))
    codes, first = [np.zeros(0, int)], 0
    for chunk, dictionary in zip(array.chunks, dictionaries, strict=True):
        own, first = np.append(numbers[first : first + len(dictionary)], -1), first + len(dictionary)
        codes.append(own[chunk.indices.cast("int64").fill_null(-1).to_numpy()])
    return pd.Series(pd.Categorical.from_codes(np.concatenate(codes), levels, array.type.ordered))


def _from_arrow(array: Any) -> pd.Series:
    import pyarrow as pa

    array = pa.chunked_array([array]) if isinstance(array, pa.Array) else array
    if pa.types.is_dictionary(array.type):
        return _from_arrow_dictionary(array)
    if pa.types.is_integer(array.type) and array.null_count:
        return pd.Series(pd.arrays.IntegerArray(array.fill_null(0).to_numpy(), array.is_null().to_numpy()))
    return array.to_pandas(date_as_object=False)


def _from_narwhals(series: nw.Series[Any]) -> pd.Series:
    dtype = series.dtype
    if dtype in (nw.Int128, nw.UInt128):
        return pd.Series(series.to_list(), dtype=object)
    if dtype.is_integer() and series.null_count():
        return pd.Series(pd.arrays.IntegerArray(series.fill_null(0).to_numpy(), series.is_null().to_numpy()))
    if isinstance(dtype, nw.Categorical | nw.Enum):
        levels = dtype.categories if isinstance(dtype, nw.Enum) else None
        return pd.Series(pd.Categorical(series.to_list(), levels, ordered=levels is not None))
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        instants = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy()
        return pd.Series(instants).dt.tz_localize("UTC").dt.tz_convert(dtype.time_zone)
    return pd.Series(series.to_numpy(), copy=False)


def _as_series(values: Any) -> pd.Series:
    values = values.to_native() if isinstance(values, nw.Series) else values
    if isinstance(getattr(values, "dtype", None), pd.ArrowDtype):
        values = pd.array(values, copy=False).__arrow_array__()
    if isinstance(values, pd.Series):
        return values if values.index.identical(pd.RangeIndex(len(values))) else values.reset_index(drop=True)
    if (arrow := sys.modules.get("pyarrow")) and isinstance(values, arrow.Array | arrow.ChunkedArray):
        return _from_arrow(values)
    if nw.dependencies.is_polars_series(values):
        return _from_narwhals(nw.from_native(values, series_only=True))
    # pandas would round whole numbers that stand beside a gap.
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    return pd.Series(values, dtype=object if isinstance(values, list | tuple) else None)


def _from_objects(series: pd.Series) -> pd.Series:
    kind = pd.api.types.infer_dtype(series)
    if kind in _NUMERIC_OBJECTS:
        rounded = series.fillna(np.nan).astype(float)
        if kind not in ("integer", "decimal") or not _LARGEST_EXACT <= rounded.abs().max() < np.inf:
            return rounded
        whole = pd.Series([None if pd.isna(value) else int(value) for value in series], dtype=object)
        return whole.astype("Int64") if rounded.abs().max() < 2**63 else whole
    if kind in ("date", "datetime"):
        return pd.to_datetime(series, utc=len({getattr(one, "tzinfo", None) for one in series.dropna()}) > 1)
    return series.astype("boolean") if kind == "boolean" else series.infer_objects()


def as_column(values: Any) -> pd.Series:
    """By position. Numbers become float64, which cannot overflow; whole ones too large for it stay exact."""
    series = _as_series(values)
    series = _from_objects(series) if series.dtype == object else series
    kind = series.dtype.kind
    if kind == "b":
        return series if series.hasnans else series.astype(bool)
    if kind not in "iuf" or series.dtype == np.float64:
        return series
    rounded = series.to_numpy(float, na_value=np.nan)
    is_label = kind != "f" and (np.abs(rounded) >= _LARGEST_EXACT).any()
    return series if is_label else pd.Series(rounded, name=series.name, copy=False)


def is_numeric(series: pd.Series) -> bool:
    return series.dtype.kind in "biuf" or (
        series.dtype == object and pd.api.types.infer_dtype(series) == "integer"
    )


def is_text(series: pd.Series) -> bool:
    return isinstance(series.dtype, pd.StringDtype) or (series.dtype == object and not is_numeric(series))


def written(name: str) -> str:
    """A column's name as a formula has it."""
    return name if name.isidentifier() or "(" in name else f"`{name}`"


def refuse_numbers_as_text(name: str, series: pd.Series) -> None:
    """Text that is mostly numbers was probably meant as numbers, and cannot be read without guessing."""
    if not is_text(series):
        return
    values = [str(value) for value in series.dropna().unique()[:1000]]
    if values and 2 * sum(bool(_NUMBER_AS_TEXT.fullmatch(value)) for value in values) >= len(values):
        unreadable = pd.to_numeric(pd.Series(values), errors="coerce").isna()
        raise InputError(
            f"{name!r} holds numbers as text, such as {values[int(unreadable.argmax())]!r}. Convert it "
            f"to numbers, or write C({written(name)}) to make it a category"
        )


def numbers(name: str, series: pd.Series) -> np.ndarray:
    """A column that must hold numbers, with NaN for the gaps."""
    if is_numeric(series):
        return series.to_numpy(float, na_value=np.nan)
    refuse_numbers_as_text(name, series)
    example = "".join(f", such as {value!r}" for value in series.dropna()[:1])
    raise InputError(f"{name!r} must hold numbers; it holds {series.dtype}{example}")


def refuse_nonfinite(name: str, values: np.ndarray) -> None:
    """`values` has a row of the data in each column."""
    finite = np.isfinite(values)
    if not finite.all():
        rows = np.sum(~np.atleast_2d(finite).all(0))
        hint = ": a logarithm needs positive numbers" if "log" in name and "(" in name else ""
        raise InputError(f"{name} is infinite or undefined in {rows} of {values.shape[-1]} rows{hint}")


def gaps(columns: Iterable[pd.Series], n: int) -> np.ndarray:
    missing = np.zeros(n, bool)
    for column in columns:
        missing |= pd.isna(column.array)
    return missing


def rows_where(keep: np.ndarray) -> RowChoice:
    return slice(None) if keep.all() else np.flatnonzero(keep)


def on_rows(column: pd.Series, rows: RowChoice) -> pd.Series:
    if isinstance(rows, slice):
        return column
    column = pd.Series(column.array[rows], name=column.name, copy=False)
    return column.astype(bool) if column.dtype.kind == "b" and not column.hasnans else column


def inputs_on_rows(columns: Columns, rows: RowChoice) -> dict[str, pd.Series]:
    """An infinite input is refused here, because a term such as `I(x > 0)` would hide it."""
    kept = {name: on_rows(column, rows) for name, column in columns.items()}
    for name, column in kept.items():
        if column.dtype.kind == "f":
            refuse_nonfinite(name, column.to_numpy())
    return kept
