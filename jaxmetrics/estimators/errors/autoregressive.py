"""Autoregressive errors, in one series or within the units of a panel."""

import dataclasses
import itertools
import operator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxmetrics.estimators.errors import _lagged_products, _series
from jaxmetrics.estimators.errors.structure import ErrorStructure, derived
from jaxmetrics.estimators.ols import regress
from jaxmetrics.runtime.arguments import namespace, nan_if, reject, shaped
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.groups import checked_groups, combine_rows
from jaxmetrics.runtime.types import setting

_METHODS = ("prais-winsten", "cochrane-orcutt")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Layout:
    """Where each row stands in its series."""

    ordering: Any
    """The rows by unit, then time."""
    earlier: Any
    """`(n, order + 1)`: the row itself, then those before it."""
    gaps: Any
    """The periods since the row before, or 0 at the start of a series."""
    run: Any
    """How many of the last `order` periods are observed without a break."""
    invalid: Any
    may_have_gaps: bool = dataclasses.field(metadata={"static": True})


def _lay_out(time: Any, units: Any, order: int) -> _Layout:
    """Concrete times are arranged on the host even under a transformation, which then knows their gaps."""
    traced = any(isinstance(array, jax.core.Tracer) for array in (time, units))
    xp: Any = jnp if traced else np
    time = xp.asarray(time)
    ordering = xp.lexsort((time, units))
    places = xp.argsort(ordering)
    continues = xp.diff(xp.asarray(units)[ordering], prepend=-1) == 0
    steps = xp.diff(time[ordering], prepend=time[ordering[:1]])
    repeats = continues & (steps == 0)
    invalid = reject(
        ~(abs(time - time.round()) == 0), lambda: "time must hold whole numbers of periods"
    ).any()
    invalid |= reject(
        repeats, lambda: f"time repeats {time[ordering][repeats][0]}; a panel needs unit="
    ).any()
    gaps = xp.where(continues, xp.clip(xp.nan_to_num(steps), 0, 2**30), 0).astype(np.int32)
    before = [xp.maximum(places - lag, 0) for lag in range(order + 1)]
    run = sum(itertools.accumulate((gaps[rows] == 1 for rows in before[:-1]), operator.and_))
    earlier = xp.stack([ordering[rows] for rows in before], 1)
    return _Layout(ordering, earlier, gaps[places], run, invalid, traced or bool((gaps > 1).any()))


class AR(ErrorStructure):
    """`u[t] = rho[0] u[t-1] + ... + rho[order-1] u[t-order] + e[t]`.

    Attributes:
        order: The number of lags.
        time: A column, or a whole number per row. By default each row is a period.
        unit: For a panel: a column, or a label per row.
        rho: A number or a vector. Estimated by regressing the residuals on their lags.
        method: `"prais-winsten"` keeps every row and needs stationary errors. `"cochrane-orcutt"` loses the
            rows whose lags are not observed.
        iterate: Whether to go on until the estimates stop changing, or stop after two steps.
    """

    order: int = setting(1)
    time: Any = None
    unit: Any = None
    rho: Any = None
    method: str = setting(_METHODS[0])
    iterate: bool = setting(True)
    layout: Any = derived()

    columns = ("time", "unit")

    def prepared(self, n: int) -> Self:
        if self.layout is not None:
            return self
        if not isinstance(self.order, int | np.integer) or not 1 <= self.order < n:
            raise InputError(f"order must be a whole number from 1 to {n - 1}; got {self.order!r}")
        if self.method not in _METHODS:
            raise InputError(f"method must be {' or '.join(map(repr, _METHODS))}; got {self.method!r}")
        units = np.zeros(n, int) if self.unit is None else checked_groups("unit", self.unit, n).codes
        time = shaped("time", _row_numbers(units) if self.time is None else self.time, (n,))
        return self.given({"time": None, "unit": None, "layout": _lay_out(time, units, self.order)})

    def used_rows(self) -> Any:
        return self.layout.run == self.order if self.method == "cochrane-orcutt" else None

    def _rho(self, dtype: Any) -> Any:
        shapes = [(self.order,), ()][: 1 + (self.order == 1)]
        rho = shaped("rho", self._parameter("rho"), *shapes)
        return namespace(rho).asarray(rho, dtype).reshape(self.order)

    def _stationary(self, dtype: Any) -> tuple[Any, Any, Any]:
        """`rho`, its predictors, and whether it is not stationary after all."""
        rho = self._rho(dtype)
        table, stationary = _series.predictors(rho)
        advice = 'Difference the data, or use method="cochrane-orcutt"'
        return (
            rho,
            table,
            reject(~stationary, lambda: f"errors with rho = {rho} are not stationary. {advice}"),
        )

    def variance(self) -> float:
        """Of an error, over that of an innovation."""
        return float(self._stationary(float)[1][0, 0] ** -2)

    def whiten(self, array: Any) -> Any:
        layout, xp = self.prepared(len(array)).layout, namespace(array, self.rho)
        if self.method == "cochrane-orcutt":
            full = xp.concatenate([xp.ones(1, array.dtype), -self._rho(array.dtype)])
            multipliers = (layout.run == self.order)[:, None] * full[None]
            return combine_rows(array, nan_if(layout.invalid, multipliers), layout.earlier)
        rho, table, explosive = self._stationary(array.dtype)
        bad = explosive | layout.invalid
        if layout.may_have_gaps and self.order > 1:
            gaps, rows = (xp.asarray(part)[layout.ordering] for part in (layout.gaps, array))
            return nan_if(bad, xp.asarray(_series.innovations(rho, gaps, rows)))[xp.argsort(layout.ordering)]
        multipliers = xp.take(nan_if(bad, table), layout.run, 0)
        if layout.may_have_gaps:
            # With one lag, the last value seen still holds all that the past can tell.
            carried = xp.where(
                layout.gaps > 0,
                xp.sign(rho[0]) ** (layout.gaps % 2) * abs(rho[0]) ** xp.maximum(layout.gaps, 2),
                0,
            )
            across = (
                xp.stack([xp.ones_like(carried), -carried], 1)
                * (table[0, 0] / xp.sqrt(1 - carried**2))[:, None]
            )
            multipliers = xp.where((layout.gaps > 1)[:, None], across, multipliers)
        return combine_rows(array, multipliers, layout.earlier)

    def sandwiched(self, X: Any) -> Any:
        layout, xp = self.prepared(len(X)).layout, namespace(X, self.rho)
        rho, _, explosive = self._stationary(X.dtype)
        gaps, rows = (xp.asarray(part)[layout.ordering] for part in (layout.gaps, X))
        return nan_if(explosive | layout.invalid, _series.sandwiched(rho, gaps, rows))

    def estimate(self, resid: Any, X: Any, multipliers: Any = None) -> dict[str, Any]:
        layout, xp = self.prepared(len(resid)).layout, namespace(resid)
        usable = xp.asarray(layout.run == self.order)
        few = reject(
            usable.sum() <= self.order,
            lambda: (
                f"too few rows ({usable.sum()}) follow {self.order} consecutive period(s) to estimate rho"
            ),
        )
        lags = xp.asarray(resid)[layout.earlier[:, 1:]]
        weights = usable.astype(resid.dtype) * (1 if multipliers is None else multipliers)
        return {"rho": nan_if(few, regress(lags, resid, weights)[0].coef)}

    def _head_start(self, X: Any, y: Any, goal: float, limit: int) -> tuple[Any, int] | None:
        layout = self.prepared(len(X)).layout
        # A subclass may whiten or estimate in another way.
        applies = type(self) is AR and not layout.may_have_gaps
        if not applies or not _lagged_products.are_worthwhile(len(X), X.shape[1] + 1, self.order + 1):
            return None
        grams = _lagged_products.by_run(np.column_stack([X, y]), layout.earlier, layout.run)
        return _lagged_products.iterate(grams, self.used_rows() is None, goal, limit)


def _row_numbers(units: Any) -> Any:
    """Periods that are consecutive within each unit."""
    xp: Any = jnp if isinstance(units, jax.core.Tracer) else np
    return xp.argsort(xp.argsort(units, stable=True), stable=True)
