"""Which rows train and test each fold, and the error of a penalised path on each."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxmetrics._arguments import checked_count
from jaxmetrics.core._groups import checked_groups
from jaxmetrics.core._penalized import penalized_solution
from jaxmetrics.core._staging import padded_length
from jaxmetrics.core._standardize import (
    Options,
    Outcome,
    Standardized,
    from_moments,
    pose_from_moments,
    scaled_columns,
)
from jaxmetrics.core.elastic_net import ELASTIC_NET, solve_elastic_net
from jaxmetrics.core.ridge import RIDGE
from jaxmetrics.core.solution import Solution
from jaxmetrics.solvers.batching import batch_map
from jaxmetrics.solvers.blocks import gram
from jaxmetrics.solvers.penalized.spectral import decompose, solve_ridge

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
            raise ValueError(f"{folds} folds need at least {count} rows; there are {n}")
        parts[used] = np.arange(n) * count // n if ordered else shuffled_folds(n, count, seed)
    elif isinstance(folds, jax.core.Tracer):
        raise TypeError("the folds' labels must be known when the call is traced; close over them")
    else:
        distinct, parts[used] = np.unique(
            checked_groups("folds", folds, len(used)).codes[used], return_inverse=True
        )
        if (count := len(distinct)) < 2 + ordered:
            raise ValueError(f"folds must have at least {2 + ordered} different labels; got {count}")
    every = np.arange(count)
    tested = every[int(ordered) :]
    return Folds(parts, tested, every[None] < tested[:, None] if ordered else every[None] != tested[:, None])


class Moments(NamedTuple):
    """Each part's total weight, and its sums and products of `[X, y]` about `origin`."""

    origin: Array
    weights: Array
    sums: Array
    products: Array


@jax.jit
def _part_moments(members: tuple[Array, Array], data: Arrays, origin: Array) -> tuple[Array, Array, Array]:
    (rows, real), (X, y, weights) = members, data
    root = jnp.sqrt(weights[rows] * real)
    products, sums = gram(jnp.column_stack([X[rows], y[rows]]), root, origin)
    return root @ root, sums, products


@jax.jit
def _origin(X: Array, y: Array, weights: Array) -> Array:
    return jnp.append(weights @ X, weights @ y) / weights.sum()


def moments_by_part(data: Arrays, parts: np.ndarray) -> Moments:
    """The one pass over the data that all the folds share."""
    sizes = np.bincount(parts)
    places = np.arange(padded_length(int(sizes.max()), data[0].shape[1]))[None]
    rows = np.argsort(parts, kind="stable")[
        np.minimum((sizes.cumsum() - sizes)[:, None] + places, len(parts) - 1)
    ]
    origin = _origin(*data)
    return Moments(origin, *batch_map(_part_moments, (rows, places < sizes[:, None]), data, origin))


def pose_parts(moments: Moments, chosen: Array, options: Options) -> tuple[Standardized, Outcome]:
    """The problem on the `chosen` parts. Adding them, unlike taking one from the whole, loses no digits."""
    shares = chosen / (chosen @ moments.weights)
    drift, products = shares @ moments.sums, jnp.tensordot(shares, moments.products, 1)
    design = from_moments(shares, moments.origin[:-1], drift[:-1], products[:-1, :-1], options)
    mean = moments.origin + drift
    offset = jnp.where(options.intercept, 0, mean)
    with_y = products[-1] - drift * drift[-1] + offset * offset[-1]
    return design, pose_from_moments(
        design, mean[-1] - offset[-1], jnp.maximum(with_y[-1], 0), with_y[:-1], options
    )


def _ridge_from_gram(design: Standardized, outcome: Outcome, data: Arrays, options: Options) -> Solution:
    G, problem = design.gram[0], outcome.problem
    jitter = design.dropped + 4 * len(G) * jnp.finfo(G.dtype).eps
    R = lax.linalg.cholesky(G + jnp.diag(jitter), symmetrize_input=False).T
    spectrum = decompose(R, problem.l2_weight, ~design.dropped, all_penalized=options.penalty_factor is None)
    scaled = solve_ridge(spectrum, solve_triangular(R, problem.c, trans="T"), outcome.lam)
    return penalized_solution(
        scaled, jnp.ones(len(scaled), jnp.int32), design, outcome, data, options, loss_multiple=2
    )


def fit_from_moments(
    is_ridge: bool, item: Any, moments: Moments, data: Arrays, options: Options
) -> tuple[Solution, Array]:
    """A fold's path, and its sum of squared errors on the part that it tests."""
    training, tested, lam, l1_ratio = item
    options = options._replace(lam=lam, l1_ratio=l1_ratio)
    design, outcome = pose_parts(moments, training.astype(lam.dtype), options)
    path = (_ridge_from_gram if is_ridge else solve_elastic_net)(design, outcome, data, options)
    slopes = jnp.column_stack([-path.coef, jnp.ones_like(lam)])
    shift = slopes @ moments.origin - path.intercept
    squares = (slopes @ moments.products[tested] * slopes).sum(1)
    return path, jnp.maximum(
        squares + shift * (2 * slopes @ moments.sums[tested] + shift * moments.weights[tested]), 0
    )


def fit_from_rows(
    is_ridge: bool, item: Any, parts: Array, data: Arrays, options: Options
) -> tuple[Solution, Array]:
    """The same from the rows, which also gives derivatives and needs no p x p matrix."""
    (training, tested, lam, l1_ratio), (X, y, weights) = item, data
    options, estimator = options._replace(lam=lam, l1_ratio=l1_ratio), RIDGE if is_ridge else ELASTIC_NET
    kept = weights * training[parts]
    path = estimator.fit(estimator.prepare(X, kept, options), X, y, kept, options)
    return path, (y[None] - path.intercept[:, None] - path.coef @ X.T) ** 2 @ (weights * (parts == tested))


@functools.cache
def fold_fitter(fit: Any, is_ridge: bool) -> Any:
    return jax.jit(functools.partial(fit, is_ridge))


@jax.jit
def leave_one_out(design: Standardized, X: Array, y: Array, options: Options) -> Array:
    """`(L, n)` errors of ridge fits that each leave out one row, from one decomposition."""
    share, l2_weight = design.share, options.penalty_weights(design.scale * design.inverse_length)[1]
    columns = scaled_columns(X, share, design.center, design.inverse_length)
    _, (U, s, _), free = decompose(
        columns, l2_weight, ~design.dropped, all_penalized=options.penalty_factor is None
    )
    constant = jnp.sqrt(share)[:, None] * options.intercept
    U = U * (s > 0)[None]
    basis = jnp.hstack([constant, U, *([free.U * (free.s > 0)[None]] if free else [])])
    target = jnp.sqrt(share) * (y - jnp.where(options.intercept, share @ y, 0))
    room = 1 - (basis**2).sum(1)
    inside = room < jnp.finfo(y.dtype).eps ** 0.75
    room, rest = jnp.where(inside, 0, room), jnp.where(inside, 0, target - basis @ (target @ basis))
    along = U * (target @ U)[None]

    def errors(lam: Array) -> Array:
        own = lam * (1 - share)[:, None]  # the objective divides by the weight of the rows that are left
        shrunk = own / (jnp.where(s > 0, s**2, 1)[None] + own)
        return (rest + (along * shrunk).sum(1)) / (room + (U**2 * shrunk).sum(1)) * lax.rsqrt(share)

    return jnp.where(share[None] > 0, lax.map(errors, options.lam), 0)
