"""Functions of the coefficients, with their gradients by autodiff."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmetrics.runtime.execution import refuse_if_forked
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.precision import own_settings


@dataclasses.dataclass(frozen=True, repr=False)
class Estimate:
    estimate: float
    se: float
    statistic: float
    pvalue: float
    conf_low: float
    conf_high: float
    level: float

    def __repr__(self) -> str:
        interval = f"{100 * self.level:g}% interval {self.conf_low:.5g} to {self.conf_high:.5g}"
        return f"{self.estimate:.5g} (se {self.se:.4g}; {interval})"


def linearize(function: Callable[[jax.Array], Any], coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The value of `function`, a number or a vector, and its Jacobian with a row per entry."""

    def twice(coef: jax.Array) -> tuple[jax.Array, jax.Array]:
        value = jnp.asarray(function(coef), float)
        if value.ndim > 1:
            raise InputError(
                f"the function must return a number, a vector or a dict; got shape {value.shape}"
            )
        return jnp.atleast_1d(value), value

    refuse_if_forked()
    try:
        with own_settings():
            jacobian, value = jax.jacfwd(twice, has_aux=True)(jnp.array(coef))
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        raise TypeError(
            "the function must be written with jax.numpy: jnp.exp for np.exp or math.exp"
        ) from error
    return np.asarray(value), np.asarray(jacobian)
