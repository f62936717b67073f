"""A weighted random sample of rows that arrive in batches."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np


class NoisyRows(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    noise: np.ndarray
    """Uniform, and the same in every pass. It draws the subsample and orders tied rows."""

    def take(self, places: np.ndarray) -> "NoisyRows":
        return NoisyRows(
            *(array[places] if array.flags.f_contiguous else array.take(places, 0) for array in self)
        )


def joined(parts: Sequence[NoisyRows]) -> NoisyRows:
    return NoisyRows(*map(np.concatenate, zip(*parts, strict=True))) if len(parts) > 1 else parts[0]


def with_noise(batches: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> Iterator[NoisyRows]:
    rng = np.random.default_rng(0)
    return (NoisyRows(X, y, weights, 1 - rng.random(len(y))) for X, y, weights in batches)


class Subsample:
    """A priority sample: a row's chance is its weight over `threshold`, which is zero while all are kept.

    A first `threshold` that will let through more than `size` rows saves work.
    """

    def __init__(self, size: int, threshold: float = 0.0) -> None:
        self.size, self.threshold, self.seen = size, threshold, 0
        self._parts: list[NoisyRows] = []

    def add(self, rows: NoisyRows) -> None:
        self.seen += len(rows.y)
        self._parts.append(rows.take(np.flatnonzero(rows.weights > self.threshold * rows.noise)))
        if sum(len(part.y) for part in self._parts) > 1.5 * self.size:
            self._trim()

    def _trim(self) -> None:
        priorities = [part.weights / part.noise for part in self._parts]
        if (spare := sum(map(len, priorities)) - self.size) > 0:
            self.threshold = np.partition(np.concatenate(priorities), spare - 1)[spare - 1]
            for k, own in enumerate(priorities):
                self._parts[k] = self._parts[k].take(np.flatnonzero(own > self.threshold))

    def rows(self) -> NoisyRows:
        """Weighted to stand for the whole, with their noise spread over its range again."""
        self._trim()
        self._parts = [kept := joined(self._parts)]
        weights = np.maximum(kept.weights, self.threshold)
        return kept._replace(weights=weights, noise=kept.noise * np.maximum(self.threshold / kept.weights, 1))
