"""A mean that is a JAX function of a design's columns, with its derivatives by autodiff."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmetrics.data.formulas.columns import Columns
from jaxmetrics.data.formulas.design import Design
from jaxmetrics.data.sample import Sample
from jaxmetrics.estimators.functions.program import Program, values_and_jacobian
from jaxmetrics.estimators.functions.row_wise import is_row_wise
from jaxmetrics.estimators.functions.tracing import trace_mean
from jaxmetrics.models.fits.mean import Linearized, Mean
from jaxmetrics.models.nonlinear.equation import Code
from jaxmetrics.models.nonlinear.parameters import Parameters
from jaxmetrics.runtime.backend import jitted
from jaxmetrics.runtime.padding import padded_length
from jaxmetrics.runtime.precision import own_settings


@dataclasses.dataclass(frozen=True)
class _Among:
    """`function` at some `places` of the rows `X`, all of which it sees."""

    function: "OnVector"
    X: np.ndarray
    places: np.ndarray

    def __call__(self, params: Any, own: Any) -> Any:
        return self.function.on(params, jnp.asarray(self.X.view()).at[self.places].set(own))[self.places]


@dataclasses.dataclass(frozen=True)
class OnVector:
    """`function(params, X)` with the parameters as one vector.

    Where the function is `row_wise`, `pad` gives nearby sample sizes one compilation.
    """

    function: Callable[[Any, Any], Any]
    parameters: Parameters
    row_wise: bool

    def __call__(self, theta: Any, X: Any) -> Any:
        return self.on(self.parameters.unflatten(theta), X)

    def among(self, X: np.ndarray, places: np.ndarray) -> "OnVector":
        return dataclasses.replace(self, function=_Among(self, X, places))

    def on(self, params: Any, X: Any) -> Any:
        fitted = jnp.asarray(self.function(params, X))
        return (
            jnp.broadcast_to(fitted, len(X))
            if fitted.ndim == 0
            else fitted.reshape(len(X))
            if fitted.shape == (len(X), 1)
            else fitted
        )

    @property
    def formula_key(self) -> Any:
        """What determines the function, if it is a formula of built-in functions."""
        if isinstance(self.function, Code) and not self.function.own:
            return self.function.source, *self.parameters.names
        return None

    def pad(self, array: np.ndarray, mode: str = "edge") -> np.ndarray:
        spare = padded_length(len(array), 1) - len(array) if self.row_wise else 0
        if not spare:
            return array
        filler = array[-1:] if mode == "edge" else np.zeros_like(array[-1:])
        return np.concatenate([array, filler.repeat(spare, 0)])

    def run(self, job: Any, theta: np.ndarray, X: np.ndarray, *others: np.ndarray) -> Any:
        with own_settings():
            X = self.pad(X)
            program, constants = trace_mean(self, lambda same: same, theta.view(), X, (len(X),))
            return jax.device_get(
                job(program, constants, theta.view(), X, *(self.pad(a, "constant") for a in others))
            )

    def judged(self, width: int) -> "OnVector":
        """With `row_wise` set, if the program of the function on `width` columns shows that it is."""
        theta = self.parameters.start
        with own_settings():
            row_wise = self.row_wise or is_row_wise(
                lambda n: trace_mean(self, lambda same: same, theta.view(), np.zeros((n, width)), (n,))
            )
        return dataclasses.replace(self, row_wise=row_wise)

    def values(self, theta: np.ndarray, X: np.ndarray) -> np.ndarray:
        return self.run(_values, theta, X)[: len(X)]

    def with_jacobian(self, theta: np.ndarray, X: np.ndarray) -> Linearized:
        values, jacobian = self.run(values_and_jacobian, theta, X)
        return values[: len(X)], jacobian[: len(X)]


@jitted
def _values(program: Program, constants: Any, theta: Array, X: Array) -> Array:
    return program(constants, theta, X).astype(theta.dtype)


def _slope(program: Program, constants: Any, theta: Array, X: Array, shares: Array, move: Array) -> Array:
    """Columns that do not move are left out, since an infinite slope in one of them would spoil the rest."""
    gradient = jax.grad(lambda X: shares @ program.as_written(constants, theta, X))(X)
    return jnp.where(move == 0, 0, gradient * move).sum()


_average_slope = jitted(_slope)


@jitted
def _slope_with_gradient(program: Program, constants: Any, theta: Array, *rows: Array) -> tuple[Array, Array]:
    return _slope(program, constants, theta, *rows), jax.jacfwd(_slope, 2)(program, constants, theta, *rows)


class NonlinearMean(Mean):
    """Without `gradients` it gives none, which a large network needs."""

    _read: Sample | None = None

    def __init__(
        self,
        design: Design,
        training: Columns,
        function: OnVector,
        gradients: bool = True,
        read: Sample | None = None,
    ) -> None:
        super().__init__(design, training)
        self.function, self._gradients, self._read = function, gradients, read
        self.names, self.terms = function.parameters.names, function.parameters.terms

    def rows_read(self, sample: Sample) -> Sample:
        return self._read or sample

    def predict(self, coef: np.ndarray, columns: Columns, n: int) -> Linearized:
        return self._linearized(coef, self.matrix(columns, n))

    def _linearized(self, coef: np.ndarray, X: np.ndarray) -> Linearized:
        if self._gradients:
            return self.function.with_jacobian(coef, X)
        return self.function.values(coef, X), np.empty((len(X), 0))

    def average(self, coef: np.ndarray, columns: Columns, shares: np.ndarray, name: str) -> Linearized:
        values, jacobian = self.predict(coef, columns, len(shares))
        return shares @ values, shares @ jacobian

    def average_slope(self, coef: np.ndarray, columns: Columns, shares: np.ndarray, name: str) -> Linearized:
        X = self.matrix(columns, len(shares))
        move, positions = np.zeros(X.shape), self._design.positions_with(name)
        move[:, positions] = self._column_slopes(name, columns).T
        found = np.hstack(
            jax.tree.leaves(
                self.function.run(
                    _slope_with_gradient if self._gradients else _average_slope, coef, X, shares, move
                )
            )
        )

        def mean_and_gradient(changed: np.ndarray, rows: np.ndarray) -> np.ndarray:
            moved = X[rows]
            moved[:, positions] = changed.T
            return np.column_stack(self._linearized(coef, moved)).T

        if not np.isfinite(found).all():  # the chain rule meets `0 * inf` at a zero dose
            is_local = self.function.row_wise
            found = (
                self._slopes_through(mean_and_gradient, name, columns) @ shares
                if is_local
                else found * np.nan
            )
        return found[0], found[1:]
