"""A function on each group of rows. Padding is by size class, so a huge one does not inflate the rest."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jaxmetrics.runtime.batching import batch_map, chunk_size, factorization_work

_WORTH_COMPILING = 2**20
"""A class joins the next larger one unless that adds this many entries of padding."""
_LEAST_LENGTH = 32


@dataclasses.dataclass(frozen=True)
class Partition:
    """Each row's group, a number below `count`. A group may be empty."""

    codes: np.ndarray
    count: int

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=self.count)

    @functools.cached_property
    def _starts(self) -> np.ndarray:
        return self.sizes.cumsum() - self.sizes

    @functools.cached_property
    def _order(self) -> np.ndarray:
        # NumPy sorts small integers by radix, in linear time.
        return np.argsort(self.codes.astype(np.min_scalar_type(self.count)), kind="stable")

    def rows(self, group: int) -> np.ndarray:
        return self._order[self._starts[group] :][: self.sizes[group]]

    def padded_rows(self, groups: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
        """`(groups, length)` rows, and which are real. The others repeat their group's last row."""
        places, sizes = np.arange(length)[None], self.sizes[groups, None]
        return self._order[self._starts[groups, None] + np.minimum(places, sizes - 1)], places < sizes


def _size_classes(sizes: np.ndarray, width: int) -> Iterator[tuple[np.ndarray, int]]:
    """Positions in `sizes`, and their padded length."""
    doublings = np.ceil(np.log2(np.maximum(sizes, _LEAST_LENGTH))).astype(int)
    members, length = np.zeros(len(sizes), bool), 0
    for doubling in np.unique(doublings)[::-1]:
        own = doublings == doubling
        if length and (length - 2**doubling) * own.sum() * width > _WORTH_COMPILING:
            yield np.flatnonzero(members), length
            members, length = np.zeros(len(sizes), bool), 0
        step = 2 ** int(doubling) // 8
        members, length = members | own, length or step * -(-max(sizes[own].max(), _LEAST_LENGTH) // step)
    yield np.flatnonzero(members), length


def map_groups(
    function: Callable[..., Any],
    partition: Partition,
    groups: np.ndarray,
    by_row: Any,
    by_group: Any = None,
    shared: Callable[[int], tuple[Any, ...]] = lambda length: (),
    columns: int | None = None,
) -> Any:
    """Stack `function((rows, real, own), *shared(length))` over `groups`, none of which is empty.

    Args:
        function: A jitted function. It must give no weight to the rows that are not `real`.
        partition: Of the rows.
        groups: Those to map over.
        by_row: A pytree of arrays with the rows on their first axis. Padding makes the first one tall.
        by_group: A pytree of arrays with an entry for each of `groups`, from which `own` comes.
        shared: More arguments, for a padded length.
        columns: Of the matrix that `function` factorises. Without it, a CPU takes one group at a time.
    """
    widths = [leaf[0].size for leaf in jax.tree.leaves(by_row)]
    width, least_rows = sum(widths), max(widths[0] + 1, columns or 0)

    def of_class(members: np.ndarray, length: int) -> Any:
        rows, real = partition.padded_rows(groups[members], max(length, least_rows))
        batch = (
            jax.tree.map(lambda leaf: leaf.take(rows, 0), by_row),
            real,
            jax.tree.map(lambda leaf: leaf[members], by_group),
        )
        work = factorization_work(rows.shape[1], columns or 1)
        chunk = chunk_size(rows.shape[1] * width, on_cpu_at_most=64 if columns else 1, lapack_work=work)
        return jax.device_get(batch_map(function, batch, *shared(rows.shape[1]), chunk=chunk))

    classes = list(_size_classes(partition.sizes[groups], width))
    places = np.argsort(np.concatenate([members for members, _ in classes]))
    results = [of_class(*one) for one in classes]
    return jax.tree.map(lambda *leaves: np.concatenate(leaves)[places], *results)
