"""Which rows train and test each fold, and the error of a penalised path on each."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxmetrics.estimators.contract import Estimator, Rows
from jaxmetrics.estimators.penalized.elastic_net import ElasticNet, solve_elastic_net
from jaxmetrics.estimators.penalized.moments import Moments, standardize_parts
from jaxmetrics.estimators.penalized.ridge import Ridge, ridge_from_gram
from jaxmetrics.estimators.penalized.standardize import (
    Options,
    Standardized,
    scaled_columns,
)
from jaxmetrics.estimators.solution import Solution
from jaxmetrics.runtime.arguments import checked_count
from jaxmetrics.runtime.arrays import lax, xp
from jaxmetrics.runtime.backend import dispatched
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.groups import checked_groups
from jaxmetrics.solvers.penalized.spectral import decompose

Arrays = tuple[Array, Array, Array]


class Folds(NamedTuple):
    """Each row's part, and for each fold the part that it tests and the parts that train it."""

    parts: np.ndarray
    tested: np.ndarray
    training: np.ndarray


def shuffled_folds(n: int, count: int, seed: int) -> np.ndarray:
    """In the smallest integers that serve, since the rows may be too many for memory."""
    folds = np.tile(np.arange(count, dtype=np.min_scalar_type(count)), -(-n // count))[:n]
    np.random.default_rng(seed).shuffle(folds)
    return folds


def make_folds(folds: Any, used: np.ndarray, seed: int, ordered: bool) -> Folds:
    """Rows of weight zero are left out of the shuffle, so that they count as deleted."""
    n, parts = int(used.sum()), np.zeros(len(used), int)
    if np.ndim(folds) == 0:
        count = checked_count("folds", folds, 2) + ordered
        if count > n:
            raise InputError(f"{folds} folds need at least {count} rows; there are {n}")
        parts[used] = np.arange(n) * count // n if ordered else shuffled_folds(n, count, seed)
    elif isinstance(folds, jax.core.Tracer):
        raise TypeError("the folds' labels must be known when the call is traced; close over them")
    else:
        codes = checked_groups("folds", folds, len(used)).codes[used]
        ranks = np.cumsum(np.bincount(codes) > 0)
        parts[used] = ranks[codes] - 1
        if (count := int(ranks[-1])) < 2 + ordered:
            raise InputError(f"folds must have at least {2 + ordered} different labels; got {count}")
    every = np.arange(count)
    tested = every[int(ordered) :]
    return Folds(parts, tested, every[None] < tested[:, None] if ordered else every[None] != tested[:, None])


def _unpacked(item: Any, options: Options) -> tuple[Array, Array, Options]:
    """A fold's training parts, the part that it tests, and its own options."""
    training, tested, lam, l1_ratio, factor = item
    factor = options.penalty_factor if factor is None else factor
    return training, tested, options._replace(lam=lam, l1_ratio=l1_ratio, penalty_factor=factor)


def fit_from_moments(is_ridge: bool, item: Any, moments: Moments, options: Options) -> tuple[Solution, Array]:
    """A fold's path, and its sum of squared errors on the part that it tests."""
    training, tested, options = _unpacked(item, options)
    design, outcome = standardize_parts(moments, training.astype(options.lam.dtype), options)
    path = (
        ridge_from_gram(design, outcome, options)[0]
        if is_ridge
        else solve_elastic_net(design, outcome, None, options)
    )
    return path, _squared_errors(path, moments, tested)


@dispatched
def _squared_errors(path: Solution, moments: Moments, part: Array) -> Array:
    slopes = xp.column_stack([-path.coef, xp.ones_like(path.intercept)])
    mix = xp.column_stack([slopes, slopes @ moments.origin - path.intercept])
    return xp.maximum((mix @ moments.products[part] * mix).sum(1), 0)


def fit_from_rows(
    is_ridge: bool, item: Any, shared: tuple[Array, Arrays], options: Options
) -> tuple[Solution, Array]:
    """The same from the rows, which also gives derivatives and needs no p x p matrix."""
    (training, tested, options), (parts, (X, y, weights)) = _unpacked(item, options), shared
    estimator: Estimator = (Ridge if is_ridge else ElasticNet)(options)
    kept = _training_weights(weights, training, parts)
    path = estimator.fit(estimator.prepare(X, kept), Rows(X, y, kept))
    return path, _squared_errors_of_rows(path, (X, y, weights), parts, tested)


@dispatched
def _training_weights(weights: Array, training: Array, parts: Array) -> Array:
    return weights * training[parts]


@dispatched
def _squared_errors_of_rows(path: Solution, data: Arrays, parts: Array, tested: Array) -> Array:
    X, y, weights = data
    return (y[None] - path.intercept[:, None] - path.coef @ X.T) ** 2 @ (weights * (parts == tested))


@functools.cache
def fold_fitter(fit: Any, is_ridge: bool) -> Any:
    """The same object each time, as a key of the compilation cache must be."""
    return functools.partial(fit, is_ridge)


@dispatched
def leave_one_out(design: Standardized, X: Array, y: Array, options: Options) -> Array:
    """`(L, n)` errors of ridge fits that each leave out one row, from one decomposition."""
    share, l2_weight = design.share, options.penalty_weights(design.scale * design.inverse_length)[1]
    columns = scaled_columns(X, share, design.center, design.inverse_length)
    _, (U, s, _), free = decompose(
        columns, l2_weight, ~design.dropped, all_penalized=options.penalty_factor is None
    )
    constant = xp.sqrt(share)[:, None] * options.intercept
    U = U * (s > 0)[None]
    basis = xp.hstack([constant, U, *([free.U * (free.s > 0)[None]] if free else [])])
    target = xp.sqrt(share) * (y - xp.where(options.intercept, share @ y, 0))
    room = 1 - (basis**2).sum(1)
    inside = room < xp.finfo(y.dtype).eps ** 0.75
    room, rest = xp.where(inside, 0, room), xp.where(inside, 0, target - basis @ (target @ basis))
    along = U * (target @ U)[None]

    def errors(lam: Array) -> Array:
        own = lam * (1 - share)[:, None]  # the objective divides by the weight of the rows that are left
        shrunk = own / (xp.where(s > 0, s**2, 1)[None] + own)
        return (rest + (along * shrunk).sum(1)) / (room + (U**2 * shrunk).sum(1)) * lax.rsqrt(share)

    return xp.where(share[None] > 0, lax.map(errors, options.lam), 0)
