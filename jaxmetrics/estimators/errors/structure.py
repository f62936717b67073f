"""What an error structure is."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self, dataclass_transform

import jax
import jax.numpy as jnp

from jaxmetrics.runtime.arguments import nan_if, reject
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.types import register_options


def derived() -> Any:
    """A field that `prepared` fills."""
    return dataclasses.field(default=None, repr=False, kw_only=True)


@dataclass_transform(frozen_default=True, eq_default=False)
class ErrorStructure:
    """The errors' covariance `Omega`, up to scale. Subclass it, declare fields, and write two methods.

    A subclass becomes a frozen dataclass and a pytree. Its fields hold arrays, among them the parameters.

    Attributes:
        columns: The fields that have a value per row. With a data frame, they may name columns.
        iterate: Whether feasible GLS goes on until the estimates stop changing, or stops after one step.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]
    columns: ClassVar[tuple[str, ...]] = ()
    iterate = False

    def __init_subclass__(cls) -> None:
        register_options(cls)

    def whiten(self, array: Any) -> Any:
        """`W @ array` for an `(n, k)` array, where `W'W = inv(Omega)`."""
        raise NotImplementedError(f"{type(self).__name__} must define whiten(array)")

    def estimate(self, resid: Any, X: Any) -> dict[str, Any]:
        """The parameters, by the names of their fields, from the residuals of a regression on `X`.

        If it takes a third argument, `multipliers` of the rows, each bootstrap draw calls it again.
        """
        raise NotImplementedError(f"{type(self).__name__} must define estimate(resid, X) for feasible GLS")

    def given(self, parameters: Mapping[str, Any]) -> Self:
        """A copy with these parameters set."""
        return dataclasses.replace(self, **parameters)

    def prepared(self, n: int) -> Self:
        """A copy that is checked for `n` rows, with the work done that no parameter changes."""
        return self

    def _head_start(self, X: Any, y: Any, goal: float, limit: int) -> tuple[Any, int] | None:
        """A cheaper way through up to `limit` steps from OLS, on the host: the coefficients and the count.

        It should stop before the first step that moves the fit by less than `goal` of the residuals.
        """
        return None

    def used_rows(self) -> Any:
        """A mask, if whitening loses some rows."""
        return None

    def sandwiched(self, X: Any) -> Any:
        """`X' Omega X`. By default, conjugate gradients invert the whitening."""
        X = jnp.asarray(X)
        transposed = jax.linear_transpose(self.whiten, X)

        def precision(array: Any) -> Any:
            return transposed(self.whiten(array))[0]

        eps = jnp.finfo(X.dtype).eps
        solved = jax.scipy.sparse.linalg.cg(precision, X, tol=eps**0.75)[0]
        failed = ~(jnp.linalg.norm(precision(solved) - X) <= eps**0.5 * jnp.linalg.norm(X))
        reject(failed, lambda: f"cannot invert {type(self).__name__}.whiten; define sandwiched(X)")
        return nan_if(failed, X.T @ solved)

    def _parameter(self, name: str) -> Any:
        if (value := getattr(self, name)) is None:
            raise InputError(
                f"{type(self).__name__} has no value for {name}: give one, or estimate it with fgls"
            )
        return value
