"""The searches of a nonlinear fit: from one start, from several, and over thresholds."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxmetrics import core
from jaxmetrics.data.sample import Sample
from jaxmetrics.estimators.fitting import quietly
from jaxmetrics.inference.threshold import Profile, likelihood_ratios
from jaxmetrics.models.nonlinear.mean import OnVector
from jaxmetrics.runtime.arguments import namespace
from jaxmetrics.runtime.faults import InputError

_RESCUE_STARTS = 32
_CANDIDATES_PER_ROUND = 256
_JOINT_CANDIDATES = 1024
_ALL_CANDIDATES_UP_TO = 2048
_WORTH_A_LOOK = 40
"""A likelihood ratio so far beyond any critical value that nothing near it can be in the interval."""


class Found(NamedTuple):
    solution: core.Solution
    starts: int = 1
    reached: int = 1


def scattered(start: np.ndarray, limits: np.ndarray, count: int, seed: int) -> np.ndarray:
    """`start`, then points within finite bounds, or otherwise within a few powers of ten of it."""
    rng, shape = np.random.default_rng(seed), (count, len(start))
    reach = np.linspace(0.3, 3, count)[:, None]
    signs = np.where((start == 0) | (rng.random(shape) < 0.1), rng.choice([-1, 1], shape), np.sign(start))
    points = signs * np.where(start == 0, 1, np.abs(start)) * np.exp(reach * rng.normal(size=shape))
    boxed = np.isfinite(limits).all(0)
    points[:, boxed] = rng.uniform(limits[0, boxed], limits[1, boxed], points[:, boxed].shape)
    points[0] = start
    return np.clip(points, *limits)


def even_grid(candidates: Sequence[np.ndarray], most: int) -> np.ndarray:
    """A row for each combination of evenly ranked values, one from each set of `candidates`."""
    shares = np.linspace(0, 1, max(2, int(most ** (1 / len(candidates)))))
    return np.array(
        list(
            itertools.product(*(np.unique(np.quantile(own, shares, method="nearest")) for own in candidates))
        )
    )


@dataclasses.dataclass(frozen=True)
class Search:
    function: OnVector
    X: np.ndarray
    y: np.ndarray
    sample: Sample
    max_iterations: int | None
    tol: float | None = None

    def _solve(self, solver: Any, start: np.ndarray, limits: np.ndarray, **options: Any) -> Any:
        pad = self.function.pad
        weights, bounds = (
            pad(self.sample.weights, "constant"),
            tuple(limits) if np.isfinite(limits).any() else None,
        )
        with quietly():
            return solver(
                self.function,
                start,
                pad(self.X),
                pad(self.y),
                bounds=bounds,
                max_steps=self.max_iterations,
                row_wise=self.function.row_wise,
                **{"weights": weights, "tol": self.tol} | options,
            )

    def reweighted(self, start: np.ndarray, limits: np.ndarray, multipliers: Any) -> core.Solution:
        """From `start`, for `(n,)` or `(B, n)` multipliers of the weights, which may be traced."""
        xp, weights = namespace(multipliers), self.function.pad(self.sample.weights, "constant")
        spare = [(0, 0)] * (multipliers.ndim - 1) + [(0, len(weights) - len(self.y))]
        padded = xp.pad(multipliers, spare)
        # A loose tolerance would leave draws at the estimate that they start from.
        return self._solve(
            core.nls, start, limits, weights=padded * xp.broadcast_to(weights, padded.shape), tol=None
        )

    def from_starts(self, starts: np.ndarray, limits: np.ndarray) -> Found:
        if len(starts) == 1:
            return Found(self._solve(core.nls, starts[0], limits))
        best = self._solve(core.nls_multistart, starts, limits)
        return Found(best, len(starts), int(best.reached))

    def persist(self, starts: np.ndarray, limits: np.ndarray, seed: int) -> Found:
        """If the starts given do not converge, try others around the first."""
        found = self.from_starts(starts, limits)
        if found.solution.converged and not np.any(found.solution.dropped):
            return found
        again = self.from_starts(scattered(np.clip(starts[0], *limits), limits, _RESCUE_STARTS, seed), limits)
        if again.solution.loss < found.solution.loss * (1 + 1e-6 if again.solution.converged else 1 - 1e-3):
            found = again
        return found._replace(starts=len(starts) + _RESCUE_STARTS - 1)

    def _profile(
        self, start: np.ndarray, limits: np.ndarray, k: int, candidates: np.ndarray
    ) -> tuple[Profile, np.ndarray]:
        """Among very many candidates, an even grid is refined wherever the likelihood ratio is low."""
        count, held = len(candidates), np.arange(len(start)) == k
        losses, coefs = np.full(count, np.inf), np.zeros((count, len(start)))
        tried = np.zeros(count, bool)
        waiting = np.arange(count)
        while len(waiting):
            chosen = waiting[np.linspace(0, len(waiting) - 1, _CANDIDATES_PER_ROUND).round().astype(int)]
            each = self._solve(
                core.nls_multistart, np.where(held, candidates[chosen, None], start), limits, hold=held
            ).each
            losses[chosen], coefs[chosen], tried[chosen] = (
                np.nan_to_num(each.loss, nan=np.inf),
                each.coef,
                True,
            )
            waiting, known = np.flatnonzero(~tried), np.flatnonzero(tried)
            if count > _ALL_CANDIDATES_UP_TO:
                low = likelihood_ratios(losses[known], self.sample.counts.sum()) <= _WORTH_A_LOOK
                after = np.searchsorted(known, waiting)
                if len(known) > _ALL_CANDIDATES_UP_TO:
                    low = losses[known] == losses.min()
                waiting = waiting[low[after - 1] | low[after]]
        return Profile(candidates[tried], losses[tried]), coefs[losses.argmin()]

    def candidates(self, column: int, limits: np.ndarray, trim: float) -> np.ndarray:
        """The values of a threshold's variable within its bounds, or else without its tails."""
        q = self.X[:, column]
        tails = np.quantile(q, [trim, 1 - trim], weights=self.sample.counts, method="inverted_cdf")
        low, high = np.where(np.isfinite(limits), limits, tails)
        values = np.unique(q[(q >= low) & (q <= high)])
        if len(values) < 2:
            raise InputError(
                f"a threshold needs values to choose among; there are {len(values)} from {low:g} to {high:g}"
            )
        return values

    def _best_of_grid(
        self,
        start: np.ndarray,
        limits: np.ndarray,
        columns: Mapping[int, int],
        grids: Mapping[int, np.ndarray],
    ) -> np.ndarray:
        """Thresholds of one variable keep the order that they have in `start`."""
        places = even_grid(list(grids.values()), _JOINT_CANDIDATES)
        points = np.tile(start, (len(places) + 1, 1))
        points[1:, list(grids)] = places
        for low, high in itertools.permutations(grids, 2):
            if columns[low] == columns[high] and start[low] < start[high]:
                points = points[points[:, low] < points[:, high]]
        held = np.isin(np.arange(len(start)), list(grids))
        return self._solve(core.nls_multistart, np.clip(points, *limits), limits, hold=held).coef

    def over_thresholds(
        self, start: np.ndarray, limits: np.ndarray, columns: Mapping[int, int], trim: float
    ) -> tuple[np.ndarray, dict[int, Profile]]:
        """From the best of a joint grid, profile each with the others held, in turn, until none moves."""
        grids = {k: self.candidates(column, limits[:, k], trim) for k, column in columns.items()}
        profiles: dict[int, Profile] = {}
        theta, unmoved, turn = (
            self._best_of_grid(start, limits, columns, grids) if len(grids) > 1 else start,
            0,
            0,
        )
        while unmoved < len(grids):
            k = list(grids)[turn % len(grids)]
            others = np.isin(np.arange(len(start)), list(grids)) & (np.arange(len(start)) != k)
            least = min((profile.losses.min() for profile in profiles.values()), default=np.inf)
            profiles[k], best = self._profile(theta, np.where(others, theta, limits), k, grids[k])
            improved = profiles[k].losses.min() < least * (1 - 1e-9)
            theta, unmoved, turn = best, 1 if improved else unmoved + 1, turn + 1
        return theta, profiles

    def jumps(self, theta: np.ndarray, k: int, column: int) -> np.ndarray:
        """How each row's mean would change as its variable crosses the threshold `theta[k]`."""
        sides = []
        for direction in (-1, 1):
            X = self.X.copy()
            X[:, column] = theta[k] + direction * 1e-13 * max(abs(theta[k]), np.ptp(self.X[:, column]) * 1e-3)
            sides.append(self.function.values(theta, X))
        return sides[1] - sides[0]

    def holds_until_next(self, theta: np.ndarray, k: int, column: int) -> bool:
        """Whether a threshold splits the rows in the same way up to the next value, as `q > c` does."""
        nudge = 1e-13 * max(abs(theta[k]), np.ptp(self.X[:, column]) * 1e-3) * (np.arange(len(theta)) == k)
        below, at, above = (self.function.values(theta + step, self.X) for step in (-nudge, 0, nudge))
        return bool(np.abs(above - at).max() <= np.abs(below - at).max())
