"""The user's own `Omega(gamma)`, with `gamma` estimated by Gaussian likelihood."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxmetrics.estimators.errors.known import checked_omega, divide_by_root, root_of, sandwiched_by_root
from jaxmetrics.estimators.errors.structure import ErrorStructure, derived
from jaxmetrics.estimators.functions.program import Program
from jaxmetrics.estimators.functions.tracing import trace_function
from jaxmetrics.estimators.ols import regress
from jaxmetrics.estimators.parameters import checked_start
from jaxmetrics.runtime.arguments import namespace, nan_if, reject
from jaxmetrics.runtime.backend import jitted
from jaxmetrics.runtime.precision import full_precision
from jaxmetrics.runtime.types import setting
from jaxmetrics.solvers import quasi_newton
from jaxmetrics.solvers.implicit import found, implicit_root


@dataclasses.dataclass(frozen=True)
class _Traced:
    """A function whose program has taken its place. All are equal, so that a new lambda compiles nothing."""

    original: Any = dataclasses.field(compare=False)


class Omega(ErrorStructure):
    """A covariance that is any `jax.numpy` function of parameters.

    Attributes:
        function: `function(gamma)` returns an `(n, n)` matrix or `n` variances, up to scale. With a frame,
            `n` counts all its rows, and those that are left out leave the matrix too.
        gamma: Any pytree: for `gls` its value, and for `fgls` a start that gives a valid matrix.
    """

    function: Any = setting(None)
    gamma: Any = None
    rows: Any = derived()
    program: Any = derived()

    def prepared(self, n: int) -> Self:
        if self.program is not None:
            return self
        if not callable(self.function):
            raise TypeError(f"Omega takes a function of gamma; got {type(self.function).__name__}")
        gamma = checked_start(self._parameter("gamma"), jnp.result_type(float))[0]
        kept, total = (None, n) if self.rows is None else (jnp.flatnonzero(self.rows), len(self.rows))

        def on_rows(gamma: Any, kept: Array | None) -> Array:
            omega = checked_omega(self.function(gamma), total)
            return omega if kept is None else omega[kept] if omega.ndim == 1 else omega[kept][:, kept]

        program = trace_function("Omega's function", on_rows, gamma, kept)
        return self.given({"function": _Traced(self.function), "gamma": gamma, "program": (*program, kept)})

    def __getstate__(self) -> dict[str, Any]:
        """A program cannot be pickled, so it is traced again on first use."""
        function = self.function.original if isinstance(self.function, _Traced) else self.function
        return vars(self) | {"function": function, "program": None}

    def _root(self, like: Any) -> Any:
        ready = self.prepared(len(like))
        program, constants, kept = ready.program
        return root_of(namespace(like).asarray(program(constants, ready.gamma, kept), like.dtype))

    @full_precision("array")
    def whiten(self, array: Any) -> Any:
        return divide_by_root(self._root(array), array)

    @full_precision("X")
    def sandwiched(self, X: Any) -> Any:
        return sandwiched_by_root(self._root(X), X)

    @full_precision("resid")
    def estimate(self, resid: Any, X: Any) -> dict[str, Any]:
        ready = self.prepared(len(X))
        ready._root(X)  # names the fault in a bad start
        gamma, converged = _maximize(*ready.program, ready.gamma, resid, X)
        reject(
            ~converged,
            lambda: (
                f"found no maximum of the likelihood; gamma ended at {ravel_pytree(gamma)[0]}. "
                "Try another start, or write Omega so that every gamma is allowed, with exp or tanh"
            ),
        )
        return {"gamma": jax.tree.map(lambda leaf: nan_if(~converged, leaf), gamma)}


@jitted
def _maximize(
    program: Program, constants: Any, rows: Any, start: Any, resid: Array, X: Array
) -> tuple[Any, Array]:
    """The coefficients are profiled out, and so is the scale unless `gamma` can carry it."""
    flat, unravel = ravel_pytree(lax.stop_gradient(start))
    units = jnp.where(flat == 0, 1, jnp.abs(flat))
    data = (constants, resid, X)

    def deviance(theta: Array, own_scale: Array, constants: Any, resid: Array, X: Array) -> Array:
        root = root_of(program(constants, unravel(theta * units), rows).astype(X.dtype))
        whitened = divide_by_root(root, jnp.column_stack([X, resid]))
        variance = regress(whitened[:, :-1], whitened[:, -1], jnp.ones_like(resid))[1].rss / len(X)
        volume = 2 * jnp.log(root if root.ndim == 1 else jnp.diagonal(root)).mean()
        return volume + jnp.where(own_scale, variance - 1, jnp.log(variance))

    def search(theta: Array, own_scale: Array) -> tuple[Array, quasi_newton.Minimum]:
        minimum = quasi_newton.minimize(
            lambda theta: deviance(theta, own_scale, *lax.stop_gradient(data)), theta
        )
        return minimum.theta, minimum

    # Holding the scale at one costs nothing exactly when gamma has a scale, which is then the one to report.
    both = found(lax.scan(search, flat / units, jnp.array([False, True]))[1])
    own_scale = both.converged[1] & (both.value[1] <= both.value[0] + jnp.finfo(X.dtype).eps ** 0.6)
    best = jax.tree.map(lambda leaf: leaf[own_scale.astype(int)], both)
    condition = jax.grad(lambda theta: deviance(theta, own_scale, *data))
    theta = implicit_root(condition, best.theta, lambda rhs: best.inverse_hessian @ rhs)
    return unravel(theta * units), best.converged
