"""Whether a function of columns gives each row a value that depends on that row alone."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from jaxmetrics.data.formulas.columns import Columns, is_numeric, on_rows

_SPREAD_ROWS, _MOST_EXTREMES = 7, 12


def _probes(columns: Columns) -> list[np.ndarray]:
    """Some rows together, then each alone. Together they could share the whole column's range and levels."""
    n = len(next(iter(columns.values())))
    spread, extremes = np.arange(n)[:: -max(2, n // _SPREAD_ROWS)], []
    for column in columns.values():
        values = column.to_numpy(float, na_value=np.nan) if is_numeric(column) else pd.factorize(column)[0]
        extremes += [values.argmin(), np.nan_to_num(values, nan=-np.inf).argmax()]
    # Twice over, since some functions treat a single value as a number and not as a column.
    return [spread, *(np.array([row, row]) for row in dict.fromkeys([*extremes[:_MOST_EXTREMES], *spread]))]


def depends_on_other_rows(evaluate: Callable[[Columns], np.ndarray], columns: Columns) -> bool:
    """A rank, a bin or a share of the largest would mean something else on other rows.

    `evaluate` returns numbers, with the rows on its last axis.
    """
    whole = evaluate(columns)
    tolerance = 1e-9 * np.abs(whole[np.isfinite(whole)]).max(initial=0)
    try:
        for rows in _probes(columns):
            alone = evaluate({name: on_rows(column, rows) for name, column in columns.items()})
            if not np.allclose(alone, whole[..., rows], 0, tolerance, equal_nan=True):
                return True
    except ValueError:
        return True
    return False
