"""The path over `lam`, from the largest down: a block of penalties at a time, on a working set of columns."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxmetrics.losses import penalty as penalty_value
from jaxmetrics.runtime.arguments import namespace
from jaxmetrics.runtime.arrays import lax, updated, xp
from jaxmetrics.runtime.backend import dispatched
from jaxmetrics.runtime.batching import chunk_size, chunked
from jaxmetrics.runtime.control_flow import DONE, choose, run_stages
from jaxmetrics.solvers.implicit import constant
from jaxmetrics.solvers.penalized.active_set import polish
from jaxmetrics.solvers.penalized.problem import Check, Problem, tolerance
from jaxmetrics.solvers.penalized.proximal import Iterate, accelerate
from jaxmetrics.solvers.penalized.working_set import is_crowded, working_set, working_set_sizes

_BLOCK = 10
_FEW_COLUMNS = 48
_NEWTON = 1
_MAX_POLISHES = 8
_MAX_WORKING_SETS = 200


class _Path(NamedTuple):
    coefs: Array
    iterations: Array
    checks: Array
    """The fields of a `Check`, on the last axis."""
    block: Any
    """The block being solved."""
    now: Iterate
    stage: Any
    """Each size of working set has two stages: proximal steps, then Newton steps."""
    polishes: Any
    working_sets: Any


class _Pass(NamedTuple):
    now: Iterate
    steps: Array
    optimal: Array
    again: Array


def _at_zero(c: Any, width: int) -> Iterate:
    own = namespace(c)
    zeros = own.zeros((width, len(c)), c.dtype)
    return Iterate(zeros, zeros + c[None], own.ones((width, 1), c.dtype))


def _extrapolate(now: Iterate, solved: Array, upcoming: Array) -> Iterate:
    """The LASSO path is piecewise linear in `lam`, so the last piece predicts the next block."""
    gap = solved[-1] - solved[-2]
    reach = xp.where(gap < 0, xp.minimum((upcoming - solved[-1]) / gap, 2 * len(solved)), 0)[:, None]
    coef, correlation = (rows[-1:] + reach * (rows[-1:] - rows[-2:-1]) for rows in now[:2])
    return Iterate(coef, correlation, now.curvature)


def _violated(problem: Problem, lam: Array, now: Iterate) -> Array:
    """For each column, whether any penalty of the block leaves its condition unmet."""
    return ~(problem.penalty(lam).violations(now.coef, now.correlation).max(0) <= _goal(lam.dtype))


def _goal(dtype: Any) -> float:
    return 0.9 * tolerance(dtype)


def _is_small(problem: Problem) -> bool:
    """Then Newton steps come first, and proximal steps are compiled only if those fail."""
    return len(problem.c) <= _FEW_COLUMNS


def _record(problem: Problem, lams: Array, path: _Path, steps: Array, optimal: Array, hopeless: Any) -> _Path:
    """Keep `path.now`, and if the block is finished go to the next."""
    now, finished = path.now, optimal | hopeless | xp.isnan(path.now.correlation.sum())
    block, lam = path.block + finished, lams[path.block]
    if len(lams) > 1:  # a block that failed must not spoil the next
        upcoming = choose(
            optimal,
            _extrapolate(now, lam, lams[xp.minimum(block, len(lams) - 1)]),
            _at_zero(problem.c, len(lam)),
        )
    else:
        upcoming = now
    stage = xp.where(finished & _is_small(problem), _NEWTON, path.stage)
    return _Path(
        updated(path.coefs, path.block, now.coef),
        updated(path.iterations, path.block, path.iterations[path.block] + steps),
        updated(path.checks, path.block, xp.stack(problem.check(now.coef, now.correlation, lam), 1)),
        block,
        choose(finished, upcoming, now),
        xp.where(block == len(lams), DONE, stage),
        xp.where(finished, 0, path.polishes),
        xp.where(finished, 0, path.working_sets + 1),
    )


def _descend(size: int, problem: Problem, lams: Array, path: _Path) -> _Path:
    """Take proximal steps on one working set, and decide what the block needs next."""
    p, goal = len(problem.c), _goal(lams.dtype)
    budget = max(48, 3 * size // 4)  # about what Newton steps would cost
    lam = lams[path.block]
    small, columns, expand = working_set(problem, problem.penalty(lam), path.now, size, xp.float32)
    outside = updated(xp.ones(p, bool), columns, False)

    def tighten(state: _Pass) -> _Pass:
        now = state.now
        inside = Iterate(now.coef[:, columns], now.correlation[:, columns], now.curvature)
        inside, steps = accelerate(small, small.penalty(lam), inside, 0.7 * goal, budget - state.steps)
        now = expand(inside.coef, inside.curvature)
        violated = _violated(problem, lam, now)
        again = violated.any() & ~(violated & outside).any() & (steps > 0)
        return _Pass(now, state.steps + steps, ~violated.any(), again)

    start = _Pass(path.now, xp.int32(0), xp.array(False), xp.array(True))
    now, count, optimal, _ = lax.while_loop(lambda state: state.again, tighten, start)

    slow = ~optimal & (count >= budget)
    # Unfinished proximal steps leave many small coefficients, which say nothing about the support.
    crowded = ~optimal & ~slow & is_crowded(now, size)
    hopeless = (slow & (path.polishes >= _MAX_POLISHES)) | (path.working_sets >= _MAX_WORKING_SETS)
    stage = path.stage + (~hopeless * (2 * crowded + slow)).astype(xp.int32)
    return _record(problem, lams, path._replace(now=now, stage=stage), count, optimal, hopeless)


def _polish_block(size: int, problem: Problem, lams: Array, path: _Path) -> _Path:
    lam = lams[path.block]
    small, columns, expand = working_set(problem, problem.penalty(lam), path.now, size, lams.dtype)

    def polish_one(neighbour: Array, item: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        # Slow proximal steps leave many wrong signs; the last penalty's solution may have fewer.
        penalty, starts = small.penalty(item[0]), xp.stack([item[1], neighbour])
        smooth = -(starts * (small.correlation(starts) + small.c[None])).sum(1) / 2
        losses = smooth + penalty_value(starts, penalty.l1[None], penalty.l2[None])
        coef, steps = polish(small, penalty, starts[xp.where(xp.isnan(losses), xp.inf, losses).argmin()])
        return coef, (coef, steps)

    before = path.coefs[xp.maximum(path.block - 1, 0), -1, columns]
    coefs, steps = lax.scan(polish_one, before, (lam, path.now.coef[:, columns]))[1]
    now = expand(coefs, path.now.curvature)
    stage = xp.where(is_crowded(now, size), path.stage + 1, path.stage - 1)
    path = path._replace(now=now, stage=stage, polishes=path.polishes + 1)
    return _record(problem, lams, path, steps, ~_violated(problem, lam, now).any(), False)


@dispatched
def _from_unpenalized(problem: Problem, now: Iterate) -> Iterate:
    """From zero, the steps would leave crumbs in coefficients that should never move."""
    coef = now.coef + problem.unpenalized()[None]
    return now._replace(coef=coef, correlation=problem.correlation(coef))


def solve_path(problem: Problem, lam: Any, *, all_penalized: bool) -> tuple[Any, Any, Check]:
    """The `(L, p)` coefficients, their steps and their check. Neither argument may carry a derivative."""
    own, blocks = namespace(), -(-len(lam) // _BLOCK)  # the host keeps the books if it can
    lam, c, width = own.asarray(lam), own.asarray(problem.c), -(-len(lam) // blocks)
    order = own.argsort(-lam, stable=True)
    lams = lam[order[np.minimum(np.arange(blocks * width), len(lam) - 1)]].reshape(blocks, width)
    now = _at_zero(c, width) if all_penalized else _from_unpenalized(problem, _at_zero(c, width))
    coefs, checks = (own.zeros((blocks, width, size), lam.dtype) for size in (len(c), len(Check._fields)))
    zero, stage = np.int32(0), np.int32(_NEWTON * _is_small(problem))
    path = _Path(coefs, own.zeros(lams.shape, np.int32), checks, zero, now, stage, zero, zero)
    stages = [(step, size) for size in working_set_sizes(problem) for step in (_descend, _polish_block)]
    search = chunked(
        lambda *inputs: run_stages(stages, *inputs), chunk_size(problem.gram[0].size, on_cpu_at_most=1)
    )
    path, rank = search(*constant(((problem, lams), path))), own.argsort(order)
    coefs, steps, checks = (own.asarray(part).reshape(-1, *part.shape[2:])[rank] for part in path[:3])
    return coefs, steps, Check(*checks.T)
