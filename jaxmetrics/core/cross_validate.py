"""Choosing the penalty by cross-validation."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxmetrics.estimators.data import Data, on_device
from jaxmetrics.estimators.fitting import conclude, fit_batch
from jaxmetrics.estimators.penalized import folds as folding
from jaxmetrics.estimators.penalized.elastic_net import ElasticNet, path_seconds
from jaxmetrics.estimators.penalized.moments import Moments, moments_by_part, standardize_parts
from jaxmetrics.estimators.penalized.ridge import Ridge
from jaxmetrics.estimators.penalized.solution import job_shape, penalized_arguments
from jaxmetrics.estimators.penalized.standardize import (
    Options,
    Outcome,
    fits_gram,
    standardize,
    standardize_outcome,
)
from jaxmetrics.estimators.shards import condensed_by_part, linear_shards
from jaxmetrics.estimators.solution import Solution
from jaxmetrics.runtime.arguments import checked, namespace, nan_if, nonnegative, real_array, shaped
from jaxmetrics.runtime.arrays import xp
from jaxmetrics.runtime.backend import (
    dispatch,
    dispatched,
)
from jaxmetrics.runtime.batching import batch_map
from jaxmetrics.runtime.execution import in_transformation
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.precision import full_precision
from jaxmetrics.solvers.implicit import constant

GRID_SIZE = 100
LEAVE_ONE_OUT = "loo"
_SMALL_MOMENTS = 2**22
_FEW_COLUMNS, _FEW_PATHS = 256, 32


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class CrossValidation:
    """With several values of `l1_ratio`, `lam`, `mse` and `se` have a row for each.

    Attributes:
        lam: The penalties tried.
        mse: The mean squared error over all held-out rows.
        se: Its standard error, from the spread over the folds.
        l1_ratio: The one with the least error. The rest belong to it.
        best: The `lam` with the least error.
        one_se: The largest `lam` whose error is within one standard error of that.
        path: The `Solution` on all the rows, for each `lam`.
        converged: Whether every fit of every fold did.
    """

    lam: Any
    mse: Any
    se: Any
    l1_ratio: Any
    best: Any
    one_se: Any
    path: Solution
    converged: Any


def _grids(outcome: Outcome, ratios: Array, rows: Array, all_penalized: bool) -> Array:
    """`outcome` is standardised with `l1_ratio=0.5`, so that it has both kinds of weight."""
    problem = outcome.problem
    l1, l2, columns = 2 * problem.l1_weight, 2 * problem.l2_weight, len(problem.c)
    pull = problem.c if all_penalized else problem.correlation(problem.unpenalized())
    largest = xp.where(l1 > 0, xp.abs(pull) / l1, 0).max() * (1 + xp.finfo(l1.dtype).eps ** 0.75)
    first = xp.where(largest > 0, largest, 1) / xp.where(ratios > 0, ratios, 1)
    last = first * xp.minimum(ratios * 10, 1) * xp.where(rows > columns, 1e-4, 1e-2)
    # Ridge never zeroes a coefficient, and its `lam` does not depend on the outcome.
    weights = xp.where((l2 > 0).any(), xp.where(l2 > 0, l2, xp.nan), 1)
    first = xp.where(ratios > 0, first, 1e3 * xp.maximum(columns / rows, 1) / xp.nanmin(weights))
    last = xp.where(ratios > 0, last, 1e-5 / xp.nanmax(weights))
    return first[:, None] * (last / first)[:, None] ** xp.linspace(0, 1, GRID_SIZE, dtype=l1.dtype)[None]


@dispatched
def _grids_from_moments(moments: Moments, options: Options, ratios: Array, rows: Array) -> Array:
    outcome = standardize_parts(moments, xp.ones_like(moments.weights), options)[1]
    return _grids(outcome, ratios, rows, options.penalty_factor is None)


@dispatched
def _grids_from_rows(data: folding.Arrays, options: Options, ratios: Array, rows: Array) -> Array:
    outcome = standardize_outcome(standardize(data[0], data[2], options), *data[:2], options)
    return _grids(outcome, ratios, rows, options.penalty_factor is None)


def _arguments(X: Any, y: Any, weights: Any, l1_ratio: Any, *settings: Any) -> tuple[Data, Options, Any, Any]:
    data, options, invalid = penalized_arguments(X, y, weights, Options(1.0, 0.5, *settings))
    if data.batched:
        raise InputError("y and weights must be vectors here; batch them with vmap")
    ratios = shaped("l1_ratio", l1_ratio, (), ("R",)).reshape(-1)
    ratios, bad = checked("l1_ratio", ratios, data.dtype, lambda r: (r >= 0) & (r <= 1), "from 0 to 1")
    return data, options, ratios, invalid | bad.any()


def _used_rows(y: Any, weights: Any) -> np.ndarray:
    if weights is None or isinstance(weights, jax.core.Tracer):
        return np.ones(len(y), bool)
    return np.asarray(real_array("weights", weights)) > 0


def _arrays(data: Data) -> folding.Arrays:
    X, y, weights = (xp.asarray(array, data.dtype) for array in on_device(data)[:3])
    return X, y, weights


@full_precision("X", "y")
def penalty_grid(
    X: ArrayLike,
    y: ArrayLike,
    l1_ratio: ArrayLike = 1.0,
    *,
    weights: ArrayLike | None = None,
    penalty_factor: ArrayLike | None = None,
    intercept: bool = True,
    standardize: bool = True,
) -> Any:
    """100 falling penalties, from the least that zeroes every penalised coefficient. No derivative passes.

    >>> penalty_grid([[-1], [1]], [-2, 2])[[0, -1]].round(9)
    array([2.e+00, 2.e-04])
    """
    data, options, ratios, invalid = _arguments(
        X, y, weights, l1_ratio, penalty_factor, intercept, standardize
    )
    with dispatch(("grid", data.x.shape), 1e-3, 0.7):
        grids = _grids_from_rows(_arrays(data), options, constant(ratios), (data.weights > 0).sum())
    return nan_if(invalid | data.invalid, grids.reshape(*np.shape(l1_ratio), GRID_SIZE))


def _by_folds(
    data: Data, options: Options, lam: Any, ratios: Any, is_ridge: bool, folds: folding.Folds, factor_of: Any
) -> tuple[Any, ...]:
    """The grids, the folds' squared errors `(R, K, L)` and weights, and the paths, the whole's last."""
    (n, p), count, own = data.x.shape, folds.training.shape[1], namespace(data.weights)
    rows = (data.weights > 0).sum()
    fit: Any
    shared: Any
    if not in_transformation() and fits_gram(n, p) and count * p**2 <= max(3 * n * p, _SMALL_MOMENTS):
        fit, shared = folding.fit_from_moments, jax.tree.map(xp.asarray, moments_by_part(data, folds.parts))
        lam = _grids_from_moments(shared, options, ratios, rows) if lam is None else lam
    else:
        arrays = _arrays(data)
        fit, shared = folding.fit_from_rows, (np.pad(folds.parts, (0, len(arrays[1]) - n)), arrays)
        lam = _grids_from_rows(arrays, options, constant(ratios), rows) if lam is None else lam
    training, tested = np.vstack([folds.training, np.ones(count, bool)]), np.append(folds.tested, 0)
    ratio, fold = np.divmod(np.arange(len(ratios) * len(tested)), len(tested))
    lam, ratios = (namespace().asarray(array) for array in (lam, ratios))
    factors = None
    if factor_of is not None:
        each = [factor_of(data.weights * chosen[folds.parts]) for chosen in folds.training]
        factors = np.array([*each, options.penalty_factor])[fold]
    items = (training[fold], tested[fold], lam[ratio], ratios[ratio], factors)
    heavy = p > _FEW_COLUMNS or len(fold) <= _FEW_PATHS
    results = batch_map(folding.fold_fitter(fit, is_ridge), items, shared, options, heavy=heavy)
    paths, squares = jax.tree.map(
        lambda leaf: leaf.reshape(len(ratios), len(tested), *leaf.shape[1:]), results
    )
    sizes = own.zeros(count, data.dtype)
    sizes = (
        np.bincount(folds.parts, data.weights, count)
        if own is np
        else sizes.at[folds.parts].add(data.weights)
    )
    return lam, squares[:, :-1], namespace().asarray(sizes)[folds.tested], paths


def _by_rows(data: Data, options: Options, lam: Any, ratios: Any) -> tuple[Any, ...]:
    """The same for ridge with each row as a fold."""
    X, y, weights = arrays = _arrays(data)
    lam = np.asarray(
        _grids_from_rows(arrays, options, ratios, (data.weights > 0).sum()) if lam is None else lam
    )
    options, sizes = options._replace(lam=lam[0], l1_ratio=ratios[0]), np.asarray(weights)
    errors = np.asarray(folding.leave_one_out(standardize(X, weights, options), X, y, options))
    if not np.isfinite(errors).all():
        raise InputError("leave-one-out is undefined, since a row is fitted exactly; use a lam above zero")
    path = jax.device_get(fit_batch(Ridge(options), data._replace(x=X, y=y, weights=weights)))
    return (
        lam,
        (errors**2 * sizes).T[None, sizes > 0],
        sizes[sizes > 0],
        jax.tree.map(lambda leaf: leaf[None, None], path),
    )


@full_precision("X", "y")
def cross_validate(
    X: ArrayLike,
    y: ArrayLike,
    lam: ArrayLike | None = None,
    *,
    l1_ratio: ArrayLike = 1.0,
    folds: Any = 10,
    seed: int = 0,
    ordered: bool = False,
    weights: ArrayLike | None = None,
    penalty_factor: ArrayLike | Callable[[np.ndarray], np.ndarray] | None = None,
    intercept: bool = True,
    standardize: bool = True,
) -> CrossValidation:
    """The held-out error of `elastic_net` for each penalty. Each fold centres and scales by its own rows.

    `mse` has derivatives in `lam`, `l1_ratio`, `penalty_factor` and the data.

    Args:
        X, y, weights, intercept, standardize: As for `elastic_net`, without a batch.
        penalty_factor: The same; or, for factors that are estimated, a function of the rows' weights. Each
            fold calls it with zeros for the rows that it holds out.
        lam: `(L,)`. By default, `penalty_grid`.
        l1_ratio: A number, or several to choose among.
        folds: A count, for which the rows are shuffled; a label per row; or for ridge `"loo"`.
        seed: For the shuffle.
        ordered: Test each block of rows, or each label in sorted order, on a fit to those before it.

    >>> x = np.arange(20.0)[:, None]
    >>> float(cross_validate(x, 2 * x[:, 0], [1.0, 0.1], folds=4).best)
    0.1
    """
    factor_of = penalty_factor if callable(penalty_factor) else None
    if factor_of is not None:
        penalty_factor = factor_of(np.ones(np.shape(y)) if weights is None else np.asarray(weights, float))
        # The closed form would hold the factors fixed.
        folds = np.arange(np.size(y)) if isinstance(folds, str) and folds == LEAVE_ONE_OUT else folds
    elif shards := linear_shards(X, y, weights):
        if isinstance(folds, str):
            raise InputError(f"with sharded rows, folds must be a count or a label per row; got {folds!r}")
        parts = folding.make_folds(folds, _used_rows(y, weights), seed, ordered).parts
        X, y, weights, folds = condensed_by_part(shards, X, y, weights, parts)
    data, options, ratios, invalid = _arguments(
        X, y, weights, l1_ratio, penalty_factor, intercept, standardize
    )
    own, is_ridge = namespace(), not isinstance(l1_ratio, jax.core.Tracer) and not np.any(l1_ratio)
    if lam is not None:
        lam, bad = nonnegative("lam", shaped("lam", lam, (), ("L",)).reshape(-1), data.dtype)
        lam, invalid = own.tile(lam[None], (len(ratios), 1)), invalid | bad.any()
    if not isinstance(folds, str):
        split = folding.make_folds(folds, _used_rows(data.y, weights), seed, ordered)
        count, penalties = len(ratios) * (len(split.tested) + 1), GRID_SIZE if lam is None else lam.shape[1]
        seconds = count * (1e-3 if is_ridge else path_seconds(data.x.shape, penalties))
        with dispatch(
            ("folds", job_shape(data), count, penalties, is_ridge), seconds, ElasticNet.compilation
        ):
            lam, squares, sizes, paths = _by_folds(data, options, lam, ratios, is_ridge, split, factor_of)
    elif folds != LEAVE_ONE_OUT or not is_ridge or len(ratios) > 1 or ordered or in_transformation():
        raise InputError(
            f'folds="loo" is for unordered ridge (l1_ratio=0) outside a transformation; got {folds!r}'
        )
    else:
        with dispatch(("loo", data.x.shape), 1e-2, Ridge.compilation):
            lam, squares, sizes, paths = _by_rows(data, options, lam, ratios)

    paths = conclude(paths, data, invalid)
    mse = nan_if(invalid | data.invalid, squares.sum(1) / sizes.sum())
    spread = (squares / sizes[None, :, None] - mse[:, None]) ** 2 * sizes[None, :, None]
    se = own.sqrt(spread.sum(1) / sizes.sum() / (len(sizes) - 1) + own.finfo(mse.dtype).tiny)
    row = mse.min(1).argmin()
    least = own.where(mse[row] == mse[row].min(), lam[row], -1).argmax()
    one_se = own.where(mse[row] <= (mse + se)[row, least], lam[row], -1).max()
    shown = slice(None) if np.ndim(l1_ratio) else 0
    path = jax.tree.map(lambda leaf: leaf[row, -1], paths)
    return CrossValidation(
        lam[shown], mse[shown], se[shown], ratios[row], lam[row, least], one_se, path, paths.converged.all()
    )
