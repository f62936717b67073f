"""A smooth function of a few parameters: optax's L-BFGS, then Newton steps that finish and certify."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

_MAX_STEPS = 500
_NEWTON_STEPS = 3


class Minimum(NamedTuple):
    theta: Array
    value: Array
    inverse_hessian: Array
    """Zero in the directions where the function is flat."""
    converged: Array


def minimize(function: Callable[[Array], Array], start: Array) -> Minimum:
    """`function` should change by about one over the range of interest. It may be NaN outside its domain."""
    import optax

    eps, solver = jnp.finfo(start.dtype).eps, optax.lbfgs()
    function = jax.jit(function)

    def descend(carry: tuple[Array, Any, Array]) -> tuple[Array, Any, Array]:
        theta, state, _ = carry
        value, gradient = optax.value_and_grad_from_state(function)(theta, state=state)
        step, state = solver.update(gradient, state, theta, value=value, grad=gradient, value_fn=function)
        lower = optax.tree.get(state, "value") < value - eps * (1 + jnp.abs(value))
        return (
            jnp.where(lower, theta + step, theta),
            state,
            lower & (optax.tree.get(state, "count") < _MAX_STEPS),
        )

    theta = lax.while_loop(lambda carry: carry[2], descend, (start, solver.init(start), jnp.array(True)))[0]

    def derivatives(theta: Array) -> tuple[Array, tuple[Array, Array]]:
        value, gradient = jax.value_and_grad(function)(theta)
        return gradient, (value, gradient)

    def polish(_: Array, carry: tuple[Array, Minimum]) -> tuple[Array, Minimum]:
        theta, best = carry
        hessian, (value, gradient) = jax.jacfwd(derivatives, has_aux=True)(theta)
        sizes = jnp.sqrt(jnp.maximum(jnp.abs(jnp.diagonal(hessian)), eps))
        curvatures, axes = jnp.linalg.eigh(hessian / jnp.outer(sizes, sizes))
        axes, flat = axes / sizes[:, None], curvatures < eps**0.5
        inverse = (axes * jnp.where(flat, 0, 1 / curvatures)[None]) @ axes.T
        gain = ((gradient @ axes) ** 2 / jnp.maximum(curvatures, eps**0.25)).sum()
        point = Minimum(theta, value, inverse, (gain < eps**0.75) & (curvatures.min() > -(eps**0.25)))
        better = value <= best.value + 100 * eps * (1 + jnp.abs(value))
        return theta - inverse @ gradient, jax.tree.map(
            lambda new, old: jnp.where(better, new, old), point, best
        )

    unknown = Minimum(theta, jnp.array(jnp.inf, theta.dtype), jnp.diag(0 * theta), jnp.array(False))
    return lax.fori_loop(0, _NEWTON_STEPS, polish, (theta, unknown))[1]
