"""A column's values as labels: of categories, clusters, groups or units."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxmetrics.data.formulas.columns import is_text
from jaxmetrics.runtime.faults import InputError

_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060\ufeff]")


def level_label(level: Any) -> Any:
    """Whole numbers are read as floats, and shown without the point."""
    level = level.item() if isinstance(level, np.number | np.bool_) else level
    return int(level) if isinstance(level, float) and level.is_integer() else level


def two_spellings(labels: Sequence[Any], *, by_case: bool) -> str:
    """The first two of these distinct labels that differ only in spaces, Unicode form, type or `by_case`."""
    seen: dict[str, Any] = {}
    for label in labels:
        text = str(label)
        text = text if text.isascii() else _INVISIBLE.sub("", unicodedata.normalize("NFKC", text))
        text = " ".join((text.casefold() if by_case else text).split())
        first = seen.setdefault(text[:-2] if text.endswith(".0") and text[:-2].isdecimal() else text, label)
        if first is not label:
            look_alike = len({unicodedata.normalize("NFC", repr(one)) for one in (first, label)}) == 1
            return f"{first!a} and {label!a}" if look_alike else f"{first!r} and {label!r}"
    return ""


def refuse_split_groups(name: object, labels: pd.Index) -> None:
    """Identifiers may differ in case alone, as many generated ones do."""
    if is_text(labels) and (pair := two_spellings(labels.tolist(), by_case=False)):
        raise InputError(
            f"{name!r} has two spellings of one label, {pair}. Make them the same, or give the column a "
            "categorical dtype to keep them apart"
        )


def label_codes(column: pd.Series, sort: bool = False) -> tuple[np.ndarray, pd.Index]:
    """Each row's position among the distinct values, or -1 for a gap, and those values."""
    codes, labels = pd.factorize(column, sort=sort)
    refuse_split_groups(column.name, labels)
    return codes, labels


def sorted_levels(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """The same in order, with the labels as users see them."""
    codes, levels = label_codes(column, sort=True)
    if (
        levels.dtype == float
        and (np.abs(values := levels.to_numpy()) < 2**53).all()
        and not (values % 1).any()
    ):
        return codes, pd.Index(values.astype(int), name=column.name)
    return codes, pd.Index(list(map(level_label, levels.tolist())), name=column.name, tupleize_cols=False)
