"""Ridge, LASSO and elastic net from a formula."""

from collections.abc import Mapping
from typing import Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from jaxmetrics.data.formulas.snapshots import copying_options
from jaxmetrics.data.lags import declare_time
from jaxmetrics.data.types import Column, DataLike, Numbers, RowKeywords, SomeColumns
from jaxmetrics.data.vcov import VcovOptions
from jaxmetrics.models.methods.fitting import fit_formula, frame_of
from jaxmetrics.models.methods.grouped import Grouped
from jaxmetrics.models.penalized.fit import PenalizedFit
from jaxmetrics.models.penalized.folding import Folding
from jaxmetrics.models.penalized.method import RULES, Penalized
from jaxmetrics.runtime.arguments import shaped
from jaxmetrics.runtime.faults import InputError


class PenaltyKeywords(RowKeywords, total=False):
    cv: int | Column
    select: str
    groups: Column | None
    seed: int
    penalty_factor: Mapping[str, float] | ArrayLike | None
    standardize: bool
    adaptive: float
    refit: bool


@overload
def elastic_net(
    formula: str,
    data: DataLike,
    lam: Numbers | None = None,
    l1_ratio: Numbers = 0.5,
    *,
    by: None = None,
    **options: Unpack[PenaltyKeywords],
) -> PenalizedFit: ...
@overload
def elastic_net(
    formula: str,
    data: DataLike,
    lam: Numbers | None = None,
    l1_ratio: Numbers = 0.5,
    *,
    by: SomeColumns,
    **options: Unpack[PenaltyKeywords],
) -> Grouped: ...
@copying_options
def elastic_net(
    formula: str,
    data: DataLike,
    lam: Numbers | None = None,
    l1_ratio: Numbers = 0.5,
    *,
    cv: int | Column = 10,
    select: str = "min",
    groups: Column | None = None,
    time: Column | None = None,
    unit: Column | None = None,
    seed: int = 0,
    weights: Column | None = None,
    freq_weights: Column | None = None,
    penalty_factor: Mapping[str, float] | ArrayLike | None = None,
    standardize: bool = True,
    adaptive: float = False,
    refit: bool = False,
    by: SomeColumns | None = None,
    progress: bool = True,
) -> PenalizedFit | Grouped:
    """Minimise `sum w u^2 / (2 sum w) + lam sum f (l1_ratio |s b| + (1 - l1_ratio) (s b)^2 / 2)`.

    Args:
        formula, data, weights, freq_weights, by, progress: As for `ols`. There may be more terms than rows.
        lam: One penalty to use, or several to choose among. By default, an automatic grid of 100.
        l1_ratio: From 0 (ridge) to 1 (LASSO), or several to choose among.
        cv: A number of folds; a column of fold labels; or for ridge `"loo"`, exact leave-one-out.
        select: `"min"` or `"1se"` of the cross-validated error, or `"aic"` or `"bic"`, which need no folds.
        groups: A column whose rows stay together in one fold.
        time, unit: As for `ols`. Unless `cv` or `groups` sets the folds, each is then a stretch of time,
            predicted from those before it.
        seed: For the folds.
        penalty_factor: `f`: a dict by term (1 for the rest; 0 leaves a term unpenalised), or one per column.
        standardize: Whether `s` is a column's standard deviation, or 1. Coefficients are in the data's units.
        adaptive: Divide `f` by a first estimate of `|s b|`, to this power.
        refit: Report OLS on the selected terms in place of the penalised coefficients.

    Returns:
        A `PenalizedFit`, or with `by` or several outcomes a `Grouped`.
    """
    if select not in RULES:
        raise InputError(f"select must be one of {', '.join(RULES)}; got {select!r}")
    frame, ratios = frame_of(data), np.unique(shaped("l1_ratio", l1_ratio, (), ("R",))) * 1.0
    timeline = declare_time(frame, time, unit, by)
    folding = Folding(cv, groups, None, seed).following(timeline, frame)
    method = Penalized(
        formula,
        VcovOptions(timeline=timeline),
        lam,
        ratios,
        folding,
        select,
        penalty_factor,
        standardize,
        adaptive,
        refit,
    )
    return fit_formula(method, data, frame, weights, freq_weights, by, progress)


@overload
def lasso(
    formula: str,
    data: DataLike,
    lam: Numbers | None = None,
    *,
    by: None = None,
    **options: Unpack[PenaltyKeywords],
) -> PenalizedFit: ...
@overload
def lasso(
    formula: str,
    data: DataLike,
    lam: Numbers | None = None,
    *,
    by: SomeColumns,
    **options: Unpack[PenaltyKeywords],
) -> Grouped: ...
def lasso(
    formula: str,
    data: DataLike,
    lam: Numbers | None = None,
    *,
    by: SomeColumns | None = None,
    **options: Unpack[PenaltyKeywords],
) -> PenalizedFit | Grouped:
    """Minimise `sum w u^2 / (2 sum w) + lam sum f |s b|`. The options are those of `elastic_net`.

    >>> lasso("y ~ x", {"x": [-1, 1], "y": [-2, 2]}, lam=0.5).coef.round(9).to_dict()
    {'Intercept': 0.0, 'x': 1.5}
    """
    return elastic_net(formula, data, lam, 1.0, by=by, **options)


@overload
def ridge(
    formula: str,
    data: DataLike,
    lam: Numbers | None = None,
    *,
    by: None = None,
    **options: Unpack[PenaltyKeywords],
) -> PenalizedFit: ...
@overload
def ridge(
    formula: str,
    data: DataLike,
    lam: Numbers | None = None,
    *,
    by: SomeColumns,
    **options: Unpack[PenaltyKeywords],
) -> Grouped: ...
def ridge(
    formula: str,
    data: DataLike,
    lam: Numbers | None = None,
    *,
    by: SomeColumns | None = None,
    **options: Unpack[PenaltyKeywords],
) -> PenalizedFit | Grouped:
    """Minimise `sum w u^2 / sum w + lam sum f (s b)^2`. The options are those of `elastic_net`."""
    return elastic_net(formula, data, lam, 0.0, by=by, **options)
