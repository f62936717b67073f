"""Ridge, LASSO and elastic net from a formula."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxmetrics import core
from jaxmetrics._arguments import checked_count, shaped
from jaxmetrics.core._regression import regress
from jaxmetrics.core.cross_validate import LEAVE_ONE_OUT
from jaxmetrics.models.design import INTERCEPT, Design
from jaxmetrics.models.frames import Frame
from jaxmetrics.models.mean import LinearMean
from jaxmetrics.models.problem import linear_problem
from jaxmetrics.models.sample import Sample
from jaxmetrics.models.shrunk import Penalization, PenalizedFit
from jaxmetrics.models.terms import positions_of
from jaxmetrics.models.vcov import VcovOptions

_RULES = {"min": "least error", "1se": "one-standard-error rule", "aic": "AIC", "bic": "BIC"}
_WIDEST_FACTOR_RATIO = 1e8


def penalty_factors(given: Any, design: Design) -> np.ndarray | None:
    """For the columns after the constant."""
    first = int(INTERCEPT in design.names)
    if not isinstance(given, Mapping | pd.Series):
        return None if given is None else shaped("penalty_factor", given, (len(design.names) - first,)) * 1.0
    factors = np.ones(len(design.names))
    for term, factor in given.items():
        factors[positions_of(term, design.names, design.terms)] = factor
    if first and factors[0] not in (0, 1):
        raise ValueError("the intercept is never penalised")
    return factors[first:]


def _adapted(problem: Penalization, power: float) -> Penalization:
    """Divide each factor by a power of the coefficient from OLS, or from ridge if the rows are few."""
    if not power > 0:
        raise ValueError(f"adaptive must be True or a positive power; got {power}")
    if len(problem.y) > 2 * problem.X.shape[1]:
        first = problem.solve(0.0, 0, penalty_factor=None, standardize=True).coef
    else:
        pilot = core.cross_validate(problem.X, problem.y, l1_ratio=0, folds=LEAVE_ONE_OUT, **problem.options)
        first = pilot.path.coef[pilot.mse.argmin()]
    sizes = np.abs(first * problem.scales) ** power
    factors = 1 / np.maximum(sizes, (sizes.max() or 1) / _WIDEST_FACTOR_RATIO)
    return dataclasses.replace(
        problem, penalty_factor=factors * (1 if problem.penalty_factor is None else problem.penalty_factor)
    )


def _folds(sample: Sample, cv: Any, groups: Any, time: Any, seed: int) -> tuple[Any, str]:
    """`folds` for `core.cross_validate`, and their description."""
    if _is_labels(cv):
        if groups is not None:
            raise ValueError("give labels in cv= or groups=, not both")
        labels = pd.factorize(sample.option("cv", cv), sort=True)[0]
        return labels, f"{labels.max() + 1} given folds"
    if groups is None and time is None:
        return cv, "leave-one-out" if cv == LEAVE_ONE_OUT else f"{cv} folds"
    if groups is not None and time is not None:
        raise ValueError("give groups= or time=, not both")
    column = sample.option("time", time) if groups is None else sample.option("groups", groups)
    codes, distinct = pd.factorize(column, sort=True)
    count = checked_count("cv", cv, 2) + (groups is None)
    if len(distinct) < count:
        raise ValueError(
            f"{cv} folds need {count} different values of {column.name}; there are {len(distinct)}"
        )
    if groups is None:
        if column.dtype.kind not in "iufmM" and not isinstance(
            column.dtype, pd.PeriodDtype | pd.CategoricalDtype
        ):
            raise ValueError(f"time {column.name!r} holds {column.dtype}, which has no order in time")
        return codes * count // len(distinct), f"{cv} folds forward in {column.name}"
    return np.random.default_rng(seed).permutation(len(distinct))[
        codes
    ] % count, f"{cv} folds by {column.name}"


def _is_labels(cv: Any) -> bool:
    return np.ndim(cv) > 0 or (isinstance(cv, str) and cv != LEAVE_ONE_OUT)


def _by_criterion(
    problem: Penalization, lam: Any, ratios: np.ndarray, select: str, nobs: float
) -> tuple[Any, ...]:
    """Near interpolation the criteria fall without limit, so `df` may be half the rows at most."""
    found = []
    for ratio in ratios:
        grid = (
            core.penalty_grid(problem.X, problem.y, ratio, **problem.options)
            if lam is None
            else np.atleast_1d(lam) * 1.0
        )
        path = problem.solve(grid, ratio)
        table = problem.criteria(path, grid, ratio, nobs)
        values = table[select].where((table.df <= nobs / 2) | (table.df == table.df.min()), np.inf)
        found.append((values.min(), values.idxmin(), ratio, grid, path))
    return min(found, key=lambda candidate: candidate[0])[1:]


def elastic_net(
    formula: str,
    data: Any,
    lam: Any = None,
    l1_ratio: Any = 0.5,
    *,
    cv: Any = 10,
    select: str = "min",
    groups: Any = None,
    time: Any = None,
    seed: int = 0,
    weights: Any = None,
    freq_weights: Any = None,
    penalty_factor: Any = None,
    standardize: bool = True,
    adaptive: float = False,
    refit: bool = False,
) -> PenalizedFit:
    """Minimise `sum w u^2 / (2 sum w) + lam sum f (l1_ratio |s b| + (1 - l1_ratio) (s b)^2 / 2)`.

    Args:
        formula, data, weights, freq_weights: As for `ols`. There may be more terms than rows.
        lam: One penalty to use, or several to choose among. By default, an automatic grid of 100.
        l1_ratio: From 0 (ridge) to 1 (LASSO), or several to choose among.
        cv: A number of folds; a column of fold labels; or for ridge `"loo"`, exact leave-one-out.
        select: `"min"` or `"1se"` of the cross-validated error, or `"aic"` or `"bic"`, which need no folds.
        groups: A column whose rows stay together in one fold.
        time: A column. Each fold is then a stretch of time, predicted from those before it.
        seed: For the folds.
        penalty_factor: `f`: a dict by term (1 for the rest; 0 leaves a term unpenalised), or one per column.
        standardize: Whether `s` is a column's standard deviation, or 1. Coefficients are in the data's units.
        adaptive: Divide `f` by a first estimate of `|s b|`, to this power.
        refit: Report OLS on the selected terms in place of the penalised coefficients.
    """
    if select not in _RULES:
        raise ValueError(f"select must be one of {', '.join(_RULES)}; got {select!r}")
    frame, ratios = Frame(data), np.unique(shaped("l1_ratio", l1_ratio, (), ("R",))) * 1.0
    roles = {"cv": cv if _is_labels(cv) else None, "groups": groups, "time": time}
    needed = [frame.option(role, given) for role, given in roles.items() if given is not None]
    problem, design, staged = linear_problem(
        formula, frame, weights, freq_weights, VcovOptions(), needed, wide=True
    )
    sample, X, first = problem.sample, staged.values, INTERCEPT in design.names
    if X.shape[1] == first:
        raise ValueError("a penalised fit needs at least one regressor")
    penalized = Penalization(
        X[:, first:], problem.y, sample.weights, penalty_factors(penalty_factor, design), first, standardize
    )
    penalized = _adapted(penalized, float(adaptive)) if adaptive else penalized

    validation, choice = None, _RULES[select]
    if lam is not None and np.size(lam) == len(ratios) == 1:
        grid, ratio, choice = np.ravel(lam) * 1.0, ratios[0], "given"
        chosen, path = grid[0], penalized.solve(grid, ratio)
    elif select in ("aic", "bic"):
        chosen, ratio, grid, path = _by_criterion(penalized, lam, ratios, select, sample.counts.sum())
    elif cv is None:
        raise ValueError('without cv, give one lam, or choose among several by select="aic" or "bic"')
    else:
        folds, described = _folds(sample, cv, groups, time, seed)
        validation = core.cross_validate(
            penalized.X,
            problem.y,
            lam,
            l1_ratio=ratios,
            folds=folds,
            seed=seed,
            ordered=time is not None,
            **penalized.options,
        )
        ratio, path, choice = validation.l1_ratio, validation.path, f"{choice}, {described}"
        grid, chosen = (
            validation.lam[ratios == ratio][0],
            validation.best if select == "min" else validation.one_se,
        )

    one = jax.tree.map(lambda leaf: leaf[np.argmax(grid == chosen)], path)
    coef = np.append(one.intercept, one.coef)[1 - first :]
    if refit:
        kept = (coef != 0) | (np.arange(len(coef)) < first)
        if kept.sum() > len(X):
            raise ValueError(f"an OLS refit needs no more terms ({kept.sum()}) than rows ({len(X)})")
        coef[kept] = regress(X[:, kept], problem.y, sample.weights)[0].coef
    return PenalizedFit(
        problem,
        LinearMean(design, sample.columns),
        coef,
        X @ coef,
        bool(path.converged.all() if validation is None else validation.converged),
        float(chosen),
        float(ratio),
        float(one.loss),
        penalized,
        grid,
        path,
        validation,
        ratios,
        choice,
        refit,
    )


def lasso(formula: str, data: Any, lam: Any = None, **options: Any) -> PenalizedFit:
    """Minimise `sum w u^2 / (2 sum w) + lam sum f |s b|`. The options are those of `elastic_net`.

    >>> lasso("y ~ x", {"x": [-1, 1], "y": [-2, 2]}, lam=0.5).coef.round(9).to_dict()
    {'Intercept': 0.0, 'x': 1.5}
    """
    return elastic_net(formula, data, lam, 1.0, **options)


def ridge(formula: str, data: Any, lam: Any = None, **options: Any) -> PenalizedFit:
    """Minimise `sum w u^2 / sum w + lam sum f (s b)^2`. The options are those of `elastic_net`."""
    return elastic_net(formula, data, lam, 0.0, **options)
