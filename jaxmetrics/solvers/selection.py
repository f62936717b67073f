"""Order statistics of a long vector without sorting it, which is slow in XLA. NumPy has its own ways."""

import functools
from typing import Any, NamedTuple

from jax import Array

from jaxmetrics.runtime.arguments import namespace
from jaxmetrics.runtime.arrays import lax, xp
from jaxmetrics.runtime.backend import in_numpy

WORD = 32
_SECANT_STEPS = 4


class _Bracket(NamedTuple):
    low: Array
    high: Array
    trial: Array
    total: Array
    steps: Array


def _flip_negatives(bits: Array) -> Array:
    info = xp.iinfo(bits.dtype)
    return bits ^ ((bits >> (info.bits - 1)) & info.max)


def _ordinal(value: Array) -> Array:
    """The position of a float among all floats, so that bisection spans every scale."""
    return _flip_negatives(lax.bitcast_convert_type(value, xp.dtype(f"int{8 * value.dtype.itemsize}")))


def _value(ordinal: Array) -> Array:
    return lax.bitcast_convert_type(_flip_negatives(ordinal), xp.dtype(f"float{8 * ordinal.dtype.itemsize}"))


def typical_size(values: Any, default: Any = 1) -> Any:
    """About the geometric mean of the nonzero magnitudes, if any. Outliers barely move it."""
    ordinals = abs(values).view(f"int{8 * values.dtype.itemsize}")
    count = (ordinals > 0).sum().astype(xp.float32)
    mean = (ordinals.sum(dtype=xp.float32) / count).astype(ordinals.dtype).view(values.dtype)
    return namespace(values).where(count > 0, mean, default)


def threshold(keys: Array, weights: Array | int, budget: Array | int, guess: Array) -> Array:
    """A value below which the keys weigh 80% to 100% of `budget`, or else the key at which they pass it."""

    if in_numpy():
        order = xp.argsort(keys)
        passed = xp.searchsorted(xp.broadcast_to(weights, keys.shape)[order].cumsum(), budget, side="right")
        return xp.minimum(keys[order[xp.minimum(passed, len(keys) - 1)]], xp.finfo(keys.dtype).max)

    def unsettled(bracket: _Bracket) -> Array:
        return ((bracket.total > budget) | (bracket.total < 0.8 * budget)) & (bracket.low + 1 < bracket.high)

    def narrow(bracket: _Bracket) -> _Bracket:
        low, high = bracket.low, bracket.high
        # Near zero the total is about proportional to the threshold.
        secant = _ordinal(
            xp.where(bracket.steps == 0, guess, bracket.trial * (0.92 * budget / bracket.total))
        )
        middle = (low & high) + ((low ^ high) >> 1)
        trial = xp.where((bracket.steps < _SECANT_STEPS) & (low < secant) & (secant < high), secant, middle)
        total = xp.where(keys <= _value(trial), weights, 0).astype(keys.dtype).sum()
        low, high = xp.where(total > budget, low, trial), xp.where(total > budget, trial, high)
        return _Bracket(low, high, _value(xp.where(low + 1 < high, trial, high)), total, bracket.steps + 1)

    largest = xp.array(xp.finfo(keys.dtype).max)
    start = _Bracket(_ordinal(-largest), _ordinal(largest), guess, largest, xp.int32(0))
    return lax.while_loop(unsettled, narrow, start).trial


def _positions(mask: Array, size: int) -> Array:
    """`size` indices of true entries, filled out with `len(mask)`. Packing bits shortens the running sum."""
    # The barrier and the unrolled sum let XLA vectorise this; a reduction runs twenty times slower.
    rows = lax.optimization_barrier(mask).reshape(WORD, -1)
    words = functools.reduce(xp.bitwise_or, (rows[bit].astype(xp.uint32) << bit for bit in range(WORD)))
    ends = xp.cumsum(lax.population_count(words).astype(xp.int32))
    slots = xp.arange(size, dtype=xp.int32)
    column = xp.searchsorted(ends, slots, side="right", method="scan_unrolled")
    word, above = words[column], (ends[column] - slots).astype(xp.uint32)
    bit = xp.zeros(size, xp.uint32)
    for width in (16, 8, 4, 2, 1):
        bit += width * (lax.population_count(word >> (bit + width)) >= above).astype(xp.uint32)
    return xp.where(column < len(words), bit.astype(xp.int32) * len(words) + column, len(mask))


def smallest(keys: Array, size: int, guess: Array) -> tuple[Array, Array]:
    """The indices of up to `size` smallest finite keys, and the threshold that admitted them.

    Args:
        keys: Their number is a multiple of `WORD`.
        size: The length of the result. Unused places hold `len(keys)`.
        guess: A likely threshold, such as the last one.
    """
    if in_numpy():
        bound = xp.minimum(xp.partition(keys, size - 1)[size - 1], xp.finfo(keys.dtype).max)
        places = xp.concatenate(
            [xp.flatnonzero(keys < bound), xp.flatnonzero(keys == bound), xp.full(size, len(keys))]
        )
        return places[:size], bound
    bound = threshold(keys, 1, size, guess)
    return _positions(keys <= bound, size), bound
