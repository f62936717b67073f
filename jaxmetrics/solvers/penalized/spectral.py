"""Ridge for every `lam` from one singular value decomposition."""

from typing import NamedTuple

from jax import Array

from jaxmetrics.runtime.arrays import xp
from jaxmetrics.solvers.rank import negligible


class _SVD(NamedTuple):
    """`A diag(scale) = U diag(s) Vt`, with values at rounding level set to zero."""

    U: Array
    s: Array
    Vt: Array

    def solve(self, target: Array, lam: Array) -> Array:
        """Ridge coefficients, a row per entry of `lam` and per row of `target`."""
        s = self.s[None]
        return (xp.where(s > 0, s / (s**2 + lam[:, None]), 0) * (target @ self.U)) @ self.Vt


class Spectrum(NamedTuple):
    A: Array | None
    penalized: _SVD
    unpenalized: _SVD | None


def _decompose(A: Array, scale: Array) -> _SVD:
    # Large columns go first, the order in which LAPACK keeps the small singular values accurate.
    order = xp.argsort(-scale)
    V, s, Ut = xp.linalg.svd(xp.nan_to_num(A * scale[None])[:, order].T, full_matrices=False)
    Vt = V[xp.argsort(order)].T * scale[None]
    least_scale = xp.where(scale > 0, scale, xp.inf).min()
    sizes = xp.maximum(xp.linalg.norm(Vt, axis=1), least_scale)
    return _SVD(Ut.T, xp.where(negligible(s, sizes), 0, s), Vt)


def decompose(A: Array, l2_weight: Array, used: Array, *, all_penalized: bool) -> Spectrum:
    """Prepare `min |t - A b|^2 + lam sum(l2_weight b^2)`, for columns of `A` of length one at most."""
    penalized = used & (l2_weight > 0)
    scale = xp.where(penalized, l2_weight**-0.5, 0)
    if all_penalized:
        return Spectrum(None, _decompose(A, scale), None)
    unpenalized = _decompose(A, (used & ~penalized).astype(A.dtype))
    basis = unpenalized.U * (unpenalized.s > 0)[None]
    return Spectrum(A, _decompose(A - basis @ (basis.T @ A), scale), unpenalized)


def solve_ridge(spectrum: Spectrum, target: Array, lam: Array) -> Array:
    """The `(L, p)` coefficients. Where `lam = 0` leaves them open, those of least penalty."""
    coef = spectrum.penalized.solve(target[None], lam)
    if spectrum.A is None or spectrum.unpenalized is None:
        return coef
    return coef + spectrum.unpenalized.solve(target[None] - coef @ spectrum.A.T, xp.zeros(1, lam.dtype))
