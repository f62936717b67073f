"""The one bootstrap: a batch of row multipliers, made and fitted a chunk at a time."""

import dataclasses
from collections.abc import Callable

import numpy as np

from jaxmetrics.estimators.linearization import Linearization
from jaxmetrics.inference.grams import invert, weighted_grams
from jaxmetrics.runtime.batching import workers
from jaxmetrics.runtime.groups import Groups
from jaxmetrics.runtime.progress import progress_bar

_CHUNK_ELEMENTS = 2**21
_FEW_CLUSTERS = 12
_WEBB = np.sqrt([0.5, 1, 1.5, 0.5, 1, 1.5]) * np.repeat([-1, 1], 3)

Rng = np.random.Generator


def _multinomial(rng: Rng, size: int) -> np.ndarray:
    return np.bincount(rng.integers(size, size=size, dtype=np.int32), minlength=size)


@dataclasses.dataclass(frozen=True)
class Scheme:
    """How to draw each row's multiplier: of its weight or, in a wild bootstrap, of its residual."""

    method: str
    counts: np.ndarray
    has_frequencies: bool
    clusters: tuple[Groups, ...] = ()
    places: np.ndarray | None = None
    """For blocks, each row's rank in time."""
    block: int = 1

    def _of_clusters(self, rng: Rng, count: int) -> np.ndarray:
        if self.method == "wild":
            return rng.choice(_WEBB if count < _FEW_CLUSTERS else np.array([-1.0, 1.0]), count)
        return rng.standard_exponential(count) if self.method == "exponential" else _multinomial(rng, count)

    def draw(self, rng: Rng) -> np.ndarray:
        n, counts = len(self.counts), self.counts
        if self.clusters:
            return np.prod(
                [self._of_clusters(rng, groups.limit)[groups.codes] for groups in self.clusters], 0
            )
        if self.places is not None:
            starts = rng.integers(n, size=-(-n // self.block))
            return np.bincount((starts[:, None] + np.arange(self.block)).ravel()[:n] % n, minlength=n)[
                self.places
            ]
        if not self.has_frequencies:
            return self._of_clusters(rng, n)
        if self.method == "wild":
            return 2 * rng.binomial(counts.astype(int), 0.5) / counts - 1
        total = (
            rng.gamma(counts)
            if self.method == "exponential"
            else rng.multinomial(int(counts.sum()), counts / counts.sum())
        )
        return total / counts


@dataclasses.dataclass(frozen=True)
class Separately:
    """Refits that gain nothing from a batch."""

    one: Callable[[np.ndarray], np.ndarray]

    def __call__(self, multipliers: np.ndarray) -> np.ndarray:
        return np.array([self.one(own) for own in multipliers])


def resample(
    scheme: Scheme,
    refit: Callable[[np.ndarray], np.ndarray],
    reps: int,
    seed: int,
    size: int,
    chunk: int | None,
    progress: bool,
) -> np.ndarray:
    """Each draw has its own random stream, so `chunk` does not change the result. It holds `size` numbers."""
    chunk = chunk or -(-reps // -(-reps // max(_CHUNK_ELEMENTS // size, 2 * workers())))
    # Every chunk has one shape and is too large to be taken a fit at a time, so all compile and run alike.
    chunk, length = (1, 1) if isinstance(refit, Separately) else (chunk, max(min(chunk, reps), workers() + 1))
    multipliers, results = np.ones((length, len(scheme.counts))), []
    with progress_bar(reps, "draw", progress) as bar:
        for first in range(0, reps, chunk):
            count = min(chunk, reps - first)
            for k in range(count):
                multipliers[k] = scheme.draw(np.random.default_rng([seed, first + k]))
            results.append(refit(multipliers)[:count])
            bar.update(count)
    return np.concatenate(results)


class LinearRefits:
    """Least squares under new multipliers, as one exact Newton step from the full fit."""

    def __init__(self, fit: Linearization, coef: np.ndarray) -> None:
        self._fit, self._coef = fit, coef
        self._table = np.column_stack([fit.X @ fit.basis, fit.resid]) * np.sqrt(fit.weights)[:, None]

    def reweighted(self, multipliers: np.ndarray) -> np.ndarray:
        """A coefficient that a draw does not determine is NaN."""
        grams = weighted_grams(self._table, lambda rows: multipliers[:, rows], len(multipliers))
        inverses = invert(grams[:, :-1, :-1], self._fit.basis)
        steps = (inverses.matrices @ grams[:, :-1, -1:])[..., 0] @ self._fit.basis.T
        return np.where(inverses.undetermined, np.nan, self._coef + steps)

    def wild(self, multipliers: np.ndarray) -> np.ndarray:
        resid = self._fit.inflated_resid * np.sqrt(self._fit.weights)
        return self._coef + (multipliers * resid) @ self._table[:, :-1] @ self._fit.basis.T


def fewest_to_flip(
    estimate: float, effects: np.ndarray, refit: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, float]:
    """Remove rows in the order of their `effects` until a refit changes sign; half of them at most.

    Return the rows and the new estimate, or no rows and NaN.
    """
    n, tries = len(effects), 4 * workers() + 4
    order = np.argsort(-np.sign(estimate) * effects, kind="stable")
    ranks = np.argsort(order)
    sizes, safe, best = np.geomspace(1, max(n // 2, 1), tries).round().astype(int), 0, (0, np.nan)
    while True:
        estimates = refit((ranks[None] >= sizes[:, None]).astype(float))
        flipped = estimates * np.sign(estimate) < 0
        if not flipped.any():
            return order[: best[0]], best[1]
        first = flipped.argmax()
        safe, best = max([safe, *sizes[:first]]), (sizes[first], float(estimates[first]))
        if best[0] - safe <= 1:
            return order[: best[0]], best[1]
        sizes = np.linspace(safe + 1, best[0], tries).round().astype(int)
