"""A covariance given as numbers: a vector of variances or a dense matrix."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxmetrics.estimators.errors.structure import ErrorStructure, derived
from jaxmetrics.runtime.arguments import namespace, nan_if, reject, shaped
from jaxmetrics.runtime.memory import refuse_beyond_memory
from jaxmetrics.solvers.rank import cholesky


def root_of(omega: Any) -> Any:
    """The standard deviations, or the lower Cholesky factor. A faulty `omega` raises, or gives NaN."""
    xp = namespace(omega)
    variances = omega if omega.ndim == 1 else xp.diagonal(omega)
    faulty = reject(~xp.isfinite(omega).all(), lambda: "omega must be finite; it holds NaN or inf")
    faulty |= reject(
        variances <= 0,
        lambda: (
            f"omega is not positive definite: the variance of row {variances.argmin()} is {variances.min():g}"
        ),
    ).any()
    sizes = xp.sqrt(variances)
    if omega.ndim == 1:
        return nan_if(faulty, sizes)
    eps = xp.finfo(omega.dtype).eps
    # Half of float32's digits are allowed to differ, since a matrix may have been made in it.
    lopsided = abs(omega - omega.T) > max(eps**0.5, 1e-6) * xp.outer(sizes, sizes)
    faulty |= reject(
        lopsided,
        lambda: "omega is not symmetric: entry ({0}, {1}) is not ({1}, {0})".format(
            *xp.argwhere(lopsided)[0]
        ),
    ).any()
    root = cholesky(omega, symmetrize=True)
    singular = ~(xp.diagonal(root) > (len(omega) * eps) ** 0.5 * sizes).all()
    faulty |= reject(singular, lambda: "omega is not positive definite: an eigenvalue is zero or negative")
    return nan_if(faulty, root)


def divide_by_root(root: Any, array: Any) -> Any:
    if root.ndim == 1:
        return array / root[:, None]
    if namespace(root, array) is jnp:
        return jax.scipy.linalg.solve_triangular(root, array, lower=True)
    from scipy.linalg import solve_triangular

    return solve_triangular(root, array, lower=True, check_finite=False)


def sandwiched_by_root(root: Any, X: Any) -> Any:
    half = X * root[:, None] if root.ndim == 1 else root.T @ X
    return half.T @ half


def checked_omega(omega: Any, n: int) -> Any:
    array = shaped("omega", omega, (n, n), (n,), because=", to match the rows")
    advice = "Give the variances as a vector, or a structure such as AR or RandomEffects"
    refuse_beyond_memory(f"a dense Omega on {n:,} rows", 4 * array.size, advice)
    xp = namespace(array)
    return xp.asarray(array, float if xp is np else jnp.result_type(float))


class Known(ErrorStructure):
    omega: Any
    root: Any = derived()

    def prepared(self, n: int) -> Self:
        if self.root is not None:
            return self
        return self.given({"omega": None, "root": root_of(checked_omega(self.omega, n))})

    def whiten(self, array: Any) -> Any:
        return divide_by_root(self.prepared(len(array)).root, array)

    def sandwiched(self, X: Any) -> Any:
        return sandwiched_by_root(self.prepared(len(X)).root, X)


def prepare(omega: Any, n: int) -> ErrorStructure:
    """A structure, a matrix or a vector of variances, as a structure that is ready for `n` rows."""
    structure = omega if isinstance(omega, ErrorStructure) else Known(omega)
    for name in structure.columns:
        if isinstance(value := getattr(structure, name), str):
            raise TypeError(f"on arrays, {name} must have a value per row; {value!r} needs a data frame")
    return structure.prepared(n)
