"""A user's own loss: of all the parameters, of an index, or of one row's fitted value."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxmetrics.estimators.contract import Rows
from jaxmetrics.estimators.functions.program import Program, Traced
from jaxmetrics.estimators.functions.row_wise import gathers_rows
from jaxmetrics.estimators.linearization import Linearization
from jaxmetrics.estimators.parameters import flattened, shaped_like
from jaxmetrics.estimators.smooth.base import Smooth, masked
from jaxmetrics.estimators.smooth.index import Derivatives, IndexLoss, Orthonormalized
from jaxmetrics.runtime.arguments import namespace, nonzero_or_one
from jaxmetrics.runtime.backend import jitted
from jaxmetrics.runtime.control_flow import compiled_off_host
from jaxmetrics.runtime.types import Array, PyTree
from jaxmetrics.solvers import newton
from jaxmetrics.solvers.medians import weighted_median

_PIECES = 2**10, 2**16


class AnyLoss(Smooth):
    """`function(params, (x, y))` gives a value per row, and autodiff the rest."""

    function: Traced

    def losses(self, design: None, theta: Array, rows: Rows) -> Array:
        return self.function(shaped_like(self.start, theta), (rows.x, rows.y)).astype(theta.dtype)

    @jitted
    def _with_scores(self, theta: Array, rows: Rows) -> tuple[newton.Quadratic, Array]:
        def total(theta: Array) -> tuple[Array, Array]:
            values = masked(self.losses(None, theta, rows), rows.weights)
            return rows.weights @ values, values

        def first_order(theta: Array) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
            return (jax.grad(total, has_aux=True)(theta),) * 2

        (hessian, scores), (gradient, values) = jax.jacfwd(first_order, has_aux=True)(theta)
        size, spread = rows.weights @ abs(values), rows.weights.sum() * (rows.weights @ scores**2)
        loss, symmetric = rows.weights @ values, (hessian + hessian.T) / 2
        return newton.Quadratic(
            theta, loss, size, gradient, symmetric, spread, spread / nonzero_or_one(size)
        ), scores

    def point(self, design: None, theta: Array, rows: Rows) -> newton.Quadratic:
        return jax.tree.map(namespace(theta).asarray, _point(self, theta, rows))

    def first(self, design: None, rows: Rows) -> Array:
        return flattened(self.start)

    def limits(self, design: None, theta: Array) -> tuple[Array, Array]:
        if self.bounds is None:
            return namespace(theta).full_like(theta, -np.inf), namespace(theta).full_like(theta, np.inf)
        return flattened(self.bounds[0]), flattened(self.bounds[1])

    @compiled_off_host
    def linearize(self, design: None, coef: PyTree, rows: Rows) -> Linearization:
        theta, held = flattened(coef), self.held(coef)
        point, scores = jax.tree.map(namespace(theta).asarray, self._with_scores(theta, rows))
        return self.from_scores(scores, point, self.bread(point, held), rows)


@jitted
def _point(estimator: AnyLoss, theta: Array, rows: Rows) -> newton.Quadratic:
    return estimator._with_scores(theta, rows)[0]


class LossOfIndex(IndexLoss):
    """What is left of an `AnyLoss` once `X @ params` is taken out: `function(index, (x, y))`."""

    function: Traced
    x: PyTree

    takes_blocks = takes_any_rows = False

    def loss(self, index: Array, y: Array, extra: Array) -> Array:
        return self.function(index, (self.x, y)).astype(index.dtype)


def through_index(function: Traced, start: PyTree, x: PyTree, n: int) -> tuple[Traced, Array, PyTree] | None:
    """If a vector of parameters is used only in `X @ params`: the rest, `X`, and what the rest reads."""
    jaxpr, first = function.program.jaxpr, len(function.constants)
    if not isinstance(start, np.ndarray | jax.Array) or start.ndim != 1:
        return None
    params, inputs = jaxpr.invars[first], jaxpr.invars[first + 1 : -1]
    users = [step for step in jaxpr.eqns if any(atom is params for atom in step.invars)]
    if len(users) != 1 or (product := users[0]).primitive.name != "dot_general":
        return None
    leaves = jax.tree.leaves(x)
    X = next((leaf for leaf, var in zip(leaves, inputs, strict=True) if var is product.invars[0]), None)
    if (
        X is None
        or X.shape != (n, len(start))
        or n <= len(start)
        or product.params["dimension_numbers"][0] != ((1,), (0,))
    ):
        return None
    rest, (index,) = [step for step in jaxpr.eqns if step is not product], product.outvars
    read = {id(atom) for step in rest for atom in step.invars}
    kept = [k for k, var in enumerate(inputs) if id(var) in read]
    invars = [*jaxpr.invars[:first], index, *(inputs[k] for k in kept), jaxpr.invars[-1]]
    remainder = jaxpr.replace(invars=invars, eqns=rest, debug_info=jaxpr.debug_info._replace(arg_names=None))
    if X.dtype != start.dtype or gathers_rows(remainder, index):
        return None
    return (
        Traced(Program(remainder, function.program.finite_inputs), function.constants),
        X,
        [leaves[k] for k in kept],
    )


class LossOfFitted(IndexLoss):
    """`function((index, extra), y)` takes one row."""

    function: Traced
    first_extra: Array

    takes_blocks = False

    @property
    def extra(self) -> Array:
        return self.first_extra

    def loss(self, index: Array, y: Array, extra: Array) -> Array:
        return _each_row(self.function, index, y, extra)

    def derivatives(self, index: Array, y: Array, extra: Array) -> Derivatives:
        return row_derivatives(self.function, index, y, extra)

    def first(self, design: Orthonormalized, rows: Rows) -> Array:
        """The index may not be on the outcome's scale, so zero competes with the median and least squares.

        An extra parameter may be a scale or its logarithm, so each is also tried in the outcome's unit.
        """
        if self.start is not None:
            return super().first(design, rows)
        xp, p, some = (
            namespace(rows.y),
            len(design.basis),
            slice(None, None, max(len(rows.y) // _PIECES[0], 1)),
        )
        y, weights = rows.y[some], rows.weights[some]
        median = weighted_median(y, weights)
        unit = nonzero_or_one(weights @ xp.abs(y - median) / nonzero_or_one(weights.sum()))
        guesses = (xp.zeros_like(rows.y), xp.full_like(rows.y, median), rows.y)
        starts = xp.stack([self.projected(design, guess, rows) for guess in guesses])
        ones = xp.eye(starts.shape[1], dtype=y.dtype)[p:, None]
        moved = [*(starts[None] + ones * xp.log(unit)), *(starts[None] * unit**ones)]
        starts = xp.clip(
            xp.concatenate([starts, *moved]), *(limit[None] for limit in self.limits(design, starts[0]))
        )
        values = (
            self._derivatives(self._index(design, one, rows, some), y, one[p:]).values for one in starts
        )
        totals = xp.stack([weights @ masked(own, weights) for own in values])
        return starts[xp.where(xp.isfinite(totals), totals, np.inf).argmin()]


def _each_row(function: Traced, index: Array, y: Array, extra: Array) -> Array:
    return jax.vmap(lambda index, y: function((index, extra), y))(index, y).astype(index.dtype)


@jitted
def _row_derivatives(function: Traced, index: Array, y: Array, extra: Array) -> Derivatives:
    return Derivatives.by_autodiff(lambda index, extra: _each_row(function, index, y, extra), index, extra)


def row_derivatives(function: Traced, index: Array, y: Array, extra: Array) -> Derivatives:
    """On the host they are taken in pieces of one length, so that one compilation serves all data."""
    if namespace(index) is jnp:
        return _row_derivatives(function, index, y, extra)
    length, n = _PIECES[len(index) > 4 * _PIECES[0]], len(index)
    index, y = (np.resize(vector, (-(-n // length), length)) for vector in (index, y))
    pieces = [_row_derivatives(function, *pair, extra) for pair in zip(index, y, strict=True)]
    return Derivatives(*(np.concatenate(parts, -1)[..., :n] for parts in zip(*pieces, strict=True)))
