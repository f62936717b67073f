"""The path over `lam`, from the largest down: a block of penalties at a time, on a working set of columns."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmetrics.losses import penalty as penalty_value
from jaxmetrics.solvers.penalized.active_set import polish
from jaxmetrics.solvers.penalized.problem import Columns, Penalty, Problem, tolerance
from jaxmetrics.solvers.penalized.proximal import Iterate, accelerate
from jaxmetrics.solvers.stages import DONE, run_stages

import os
K = dict(block=10, loose=1e-2, top=1.4, ratio=4, budget=1.0) | eval(os.environ.get("K", "{}"))
_BLOCK = K["block"]
_ALWAYS_POLISH = 128
_MAX_POLISHES = 8
_MAX_WORKING_SETS = 200


class _Path(NamedTuple):
    coefs: Array
    iterations: Array
    block: Array
    """The block being solved."""
    now: Iterate
    stage: Array
    """Each size of working set has two stages: proximal steps, then Newton steps."""
    polishes: Array
    working_sets: Array


def working_set_sizes(problem: Problem) -> list[int]:
    """Each size is compiled apart, so there are few. A LASSO's support is at most n; one size just holds it."""
    p = len(problem.c)
    snug = int(K["top"] * len(problem.gram.Z)) if isinstance(problem.gram, Columns) else p
    sizes = (16 * round(snug * K["ratio"] ** k / 16) for k in range(-8, 12))
    return [size for size in sizes if _ALWAYS_POLISH < size <= p // 2 and isinstance(problem.gram, Columns)] + [p]


def _working_set(problem: Problem, penalty: Penalty, now: Iterate, size: int) -> tuple[Problem, Array]:
    """The columns in use by any penalty of the block, then those nearest to entering."""
    if size == len(problem.c):
        return problem, jnp.arange(size)
    urgency = jnp.abs(now.correlation) / (penalty.l1 + tolerance(now.coef.dtype) * penalty.unit)
    score = jnp.where(now.coef != 0, jnp.inf, urgency).max(0)
    columns = lax.top_k(score.astype(jnp.float32), size)[1]
    return problem.restrict(columns), columns


def _expand(problem: Problem, columns: Array, coef: Array) -> tuple[Array, Array]:
    """The coefficients and correlations of all the columns."""
    full = jnp.zeros((len(coef), len(problem.c)), coef.dtype).at[:, columns].set(coef, unique_indices=True)
    return full, problem.correlation(full)


def _extrapolate(problem: Problem, now: Iterate, solved: Array, upcoming: Array) -> Iterate:
    """The LASSO path is piecewise linear in `lam`, so the last piece predicts the next block."""
    gap = solved[-1] - solved[-2]
    reach = jnp.where(gap < 0, jnp.minimum((upcoming - solved[-1]) / gap, 2 * len(solved)), 0)[:, None]
    last = now.coef[-1:]
    coef = last + reach * (last - now.coef[-2:-1])
    coef = jnp.where(coef * last > 0, coef, 0)
    return Iterate(coef, problem.correlation(coef), now.curvature)


def _descend(size: int, problem: Problem, lams: Array, path: _Path) -> _Path:
    """Take proximal steps on one working set, and decide what the block needs next."""
    p, goal = len(problem.c), tolerance(lams.dtype) * 0.9
    budget = max(48, int(K["budget"] * size))
    lam = lams[path.block]
    penalty = problem.penalty(lam)
    small, columns = _working_set(problem, penalty, path.now, size)
    outside = jnp.ones(p, bool).at[columns].set(False)

    def tighten(state: tuple[Iterate, Array, Array, Array]) -> tuple[Iterate, Array, Array, Array]:
        now, count, target, _ = state
        inside = Iterate(now.coef[:, columns], now.correlation[:, columns], now.curvature)
        inside, steps = accelerate(small, small.penalty(lam), inside, target, budget - count)
        now = Iterate(*_expand(problem, columns, inside.coef), inside.curvature)
        missed = (outside[None] & (penalty.violations(now.coef, now.correlation) > goal)).any()
        return now, count + steps, jnp.full_like(target, goal), (target > goal) & ~missed

    if size == p:
        now, count = accelerate(problem, penalty, path.now, goal, budget)
    else:
        # A loose pass first shows whether the working set lacks a column, before digits are spent on it.
        start = (path.now, jnp.int32(0), jnp.array(K["loose"], lams.dtype), jnp.array(True))
        now, count, _, _ = lax.while_loop(lambda state: state[3], tighten, start)

    optimal = penalty.violations(now.coef, now.correlation).max() <= goal
    crowded = ~optimal & ((now.coef != 0).any(0).sum() > 0.9 * size) & (size < p)
    slow = ~optimal & (count >= budget) & ~crowded
    needs_polish = slow | ((p <= _ALWAYS_POLISH) & (path.polishes == 0))
    hopeless = (slow & (path.polishes >= _MAX_POLISHES)) | (path.working_sets >= _MAX_WORKING_SETS)
    finished = (optimal & ~needs_polish) | hopeless | jnp.isnan(now.correlation.sum())

    block = path.block + finished
    upcoming = _extrapolate(problem, now, lam, lams[block]) if len(lams) > 1 else now
    stage = path.stage + (~finished * (2 * crowded + needs_polish)).astype(jnp.int32)
    return _Path(
        path.coefs.at[path.block].set(now.coef),
        path.iterations.at[path.block].add(count),
        block,
        jax.tree.map(functools.partial(jnp.where, finished), upcoming, now),
        jnp.where(block == len(lams), DONE, stage),
        jnp.where(finished, 0, path.polishes),
        jnp.where(finished, 0, path.working_sets + 1),
    )


def _polish_block(size: int, problem: Problem, lams: Array, path: _Path) -> _Path:
    lam = lams[path.block]
    small, columns = _working_set(problem, problem.penalty(lam), path.now, size)

    def polish_one(neighbour: Array, item: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        # Slow proximal steps leave many wrong signs; the last penalty's solution may have fewer.
        penalty, starts = small.penalty(item[0]), jnp.stack([item[1], neighbour])
        smooth = -(starts * (small.correlation(starts) + small.c[None])).sum(1) / 2
        best = jnp.argmin(smooth + penalty_value(starts, penalty.l1[None], penalty.l2[None]))
        coef, steps = polish(small, penalty, starts[best])
        return coef, (coef, steps)

    before = path.coefs[jnp.maximum(path.block - 1, 0), -1, columns]
    coefs, steps = lax.scan(polish_one, before, (lam, path.now.coef[:, columns]))[1]
    return path._replace(
        iterations=path.iterations.at[path.block].add(steps),
        now=Iterate(*_expand(problem, columns, coefs), path.now.curvature),
        stage=path.stage - 1,
        polishes=path.polishes + 1,
    )


@jax.jit
def _begin(problem: Problem, lam: Array) -> tuple[Array, _Path]:
    """The penalties in falling order and in blocks, and the state from which to solve them."""
    blocks = -(-len(lam) // _BLOCK)
    width = -(-len(lam) // blocks)
    lams = jnp.pad(-jnp.sort(-lam), (0, blocks * width - len(lam)), mode="edge").reshape(blocks, width)
    coefs, zero = jnp.zeros((blocks, width, len(problem.c)), lam.dtype), jnp.int32(0)
    now = Iterate(coefs[0], coefs[0] + problem.c[None], jnp.ones((width, 1), lam.dtype))
    return lams, _Path(coefs, jnp.zeros(lams.shape, jnp.int32), zero, now, zero, zero, zero)


@jax.jit
def _in_given_order(path: _Path, lam: Array) -> tuple[Array, Array]:
    rank = jnp.argsort(jnp.argsort(-lam))
    return path.coefs.reshape(-1, path.coefs.shape[-1])[rank], path.iterations.ravel()[rank]


def solve_path(problem: Problem, lam: Array) -> tuple[Array, Array]:
    """The `(L, p)` coefficients and the `(L,)` iteration counts. Neither argument may carry a derivative."""
    lams, path = _begin(problem, lam)
    stages = [(step, size) for size in working_set_sizes(problem) for step in (_descend, _polish_block)]
    return _in_given_order(run_stages(stages, (problem, lams), path), lam)
