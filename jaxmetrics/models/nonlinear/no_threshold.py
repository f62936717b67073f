"""The hypothesis that a mean has no threshold, under which t and F statistics of its jump mean nothing."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space

from jaxmetrics.estimators.linearization import Linearization, with_residuals
from jaxmetrics.inference.hypotheses import HypothesisTest, wald
from jaxmetrics.inference.sandwich import Covariance
from jaxmetrics.inference.threshold import Threshold, sup_test
from jaxmetrics.models.nonlinear.search import Search, even_grid

_MOST_CANDIDATES, _FEWEST_CANDIDATES = 100, 20
_MOST_SCORES = 10_000_000
_NEGLIGIBLE = 1e-6
"""Of a length."""

Meat = Callable[[Linearization], np.ndarray]
"""The covariance of the sum of a regression's scores."""


class NoThreshold(NamedTuple):
    """Its test, and what it says of the parameters: `rows @ (theta - point) = 0`."""

    test: HypothesisTest
    point: np.ndarray
    rows: np.ndarray
    """Orthonormal, for parameters in their `units`."""
    units: np.ndarray

    def _implied(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The combinations of the restrictions `rows @ theta = values` that follow from it, as rows."""
        mixes = np.linalg.inv(np.linalg.qr((rows * self.units).T).R.T)
        orthonormal = mixes @ (rows * self.units)
        free = orthonormal - orthonormal @ self.rows.T @ self.rows
        axes, sizes, _ = np.linalg.svd(np.column_stack([free, mixes @ (rows @ self.point - values)]))
        return axes.T[sizes < 10 * _NEGLIGIBLE] @ mixes

    @property
    def zeros(self) -> np.ndarray:
        """For each parameter, whether it is zero without a threshold."""
        return np.array([len(self._implied(row[None], np.zeros(1))) > 0 for row in np.eye(len(self.point))])

    def pvalue_of(
        self, rows: np.ndarray, values: np.ndarray, gaps: np.ndarray, covariance: Covariance
    ) -> float | None:
        """For restrictions that miss by `gaps`, if it implies some. The rest may reject too (Bonferroni)."""
        if not len(implied := self._implied(rows, values)):
            return None
        if len(implied) == len(rows):
            return self.test.pvalue
        directions = rows @ covariance.basis
        rest = null_space(np.nan_to_num(implied @ directions @ covariance.meat @ directions.T)).T
        other = wald("", covariance, rest @ directions, rest @ gaps)
        return float(np.min([1, 2 * self.test.pvalue, 2 * other.pvalue]))


def _beyond(null: Linearization, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An orthonormal basis for what `columns` add to the span of `null`, and their mixes that add it."""
    lengths = np.sqrt(null.weights @ columns**2)
    columns = columns / np.where(lengths > 0, lengths, 1)
    rest = columns - null.X @ (null.basis @ null.coordinates(columns))
    squares, mixes = np.linalg.eigh(rest.T @ (null.weights[:, None] * rest))
    kept = squares > _NEGLIGIBLE**2
    return rest @ (mixes[:, kept] / np.sqrt(squares[kept])), mixes[:, kept]


@dataclasses.dataclass(frozen=True)
class ThresholdTests:
    """For a fit with the estimates `coef`. A threshold is removed by putting it beyond all the rows."""

    search: Search
    coef: np.ndarray
    limits: np.ndarray
    thresholds: Mapping[int, Threshold]
    meat: Meat

    def _placed(self, theta: np.ndarray, places: Mapping[int, float]) -> np.ndarray:
        return np.array([places.get(k, value) for k, value in enumerate(theta)])

    def _refit(self, search: Search, theta: np.ndarray) -> np.ndarray:
        """With the thresholds where `theta` has them."""
        held = np.isin(np.arange(len(theta)), list(self.thresholds))
        return np.asarray(search.from_starts(theta[None], np.where(held, theta, self.limits)).solution.coef)

    def _linearized(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        fitted, jacobian = self.search.function.with_jacobian(theta, self.search.X)
        free = np.less(*self.limits) & ~np.isin(np.arange(len(theta)), list(self.thresholds))
        return fitted, np.where(free, jacobian, 0)

    def _removals(self, removed: Sequence[int]) -> list[dict[int, float]]:
        ends = [np.sort(self.thresholds[k].q)[[0, -1]] for k in removed]
        sides = [(low - 1e-3 * (high - low), high + 1e-3 * (high - low)) for low, high in ends]
        return [dict(zip(removed, places, strict=True)) for places in itertools.product(*sides)]

    def _null(self, removed: Sequence[int]) -> Linearization | None:
        """Of the ways to remove them, the one that leaves the fewest parameters."""
        search, sample, fits = self.search, self.search.sample, []
        for places in self._removals(removed):
            theta = self._placed(self.coef, places)
            if np.isfinite(search.function.values(theta, search.X)).all():
                fitted, jacobian = self._linearized(self._refit(search, theta))
                fits.append(with_residuals(jacobian, search.y - fitted, sample.weights, sample.counts))
        return min(fits, key=lambda fit: (fit.rank, fit.rss), default=None)

    def _point(self, null: Linearization) -> np.ndarray:
        """Parameters that give the null's fit with the thresholds in place.

        Those that the null leaves free should not come from the estimates, which were chosen to fit noise.
        """
        search = dataclasses.replace(self.search, y=self.search.y - null.resid)
        start = self._placed(search.function.parameters.start, {k: self.coef[k] for k in self.thresholds})
        for theta in (np.clip(start, *self.limits), self.coef):
            if np.isfinite(search.function.values(theta, search.X)).all():
                point = self._refit(search, theta)
                if (
                    null.weights @ (search.function.values(point, search.X) - search.y) ** 2
                    < 1e-12 * null.rss
                ):
                    break
        return point

    def _alternatives(self, removed: Sequence[int]) -> list[dict[int, float]]:
        """Each threshold comes back alone, and all of them together, on even grids of their candidates."""
        count = int(np.clip(_MOST_SCORES // len(self.search.y), _FEWEST_CANDIDATES, _MOST_CANDIDATES))
        grids = {k: self.thresholds[k].profile.candidates for k in removed}
        together = even_grid(list(grids.values()), 2 * count) if len(removed) > 1 else ()
        alternatives = [dict(zip(removed, places, strict=True)) for places in together]
        for k, candidates in grids.items():
            others = self._removals([other for other in removed if other != k])
            alternatives += [
                places | {k: value} for places in others for (value,) in even_grid([candidates], count)
            ]
        return alternatives

    def _without(self, removed: Sequence[int], covariance: str) -> NoThreshold:
        """The other thresholds stay at their estimates."""
        names = " or ".join(self.search.function.parameters.names[k] for k in removed)
        name = f"Hansen's test of no threshold {names} ({covariance})"
        p, null = len(self.coef), self._null(removed)
        if null is None:
            test = HypothesisTest(f"{name}: the mean is not finite without it", np.nan, np.nan, "sup-LM")
            return NoThreshold(test, self.coef, np.empty((0, p)), np.ones(p))
        point = self._point(null)
        added = [
            _beyond(null, np.nan_to_num(self._linearized(self._placed(point, places))[1]))[0]
            for places in self._alternatives(removed)
        ]
        directions = np.hstack(added)
        count = directions.shape[1]
        stacked = Linearization(
            directions, null.resid, null.weights, null.counts, np.eye(count), np.ones(count, bool)
        )
        scores = directions.T @ (null.weights * null.resid)
        meat = self.meat(stacked) if count else np.empty((0, 0))
        test = sup_test(name, scores, meat, [block.shape[1] for block in added])

        jacobian = self._linearized(point)[1]
        lengths, size = np.sqrt(null.weights @ jacobian**2), np.sqrt(null.rss) or 1.0
        return NoThreshold(
            test, point, _beyond(null, jacobian)[1].T, size / np.where(lengths > 0, lengths, size)
        )

    def of_all_and_each(self, covariance: str) -> dict[str | None, NoThreshold]:
        """By name, and all of them under `None`. Where the test of all is the weaker, it stands for one's."""
        joint = self._without(list(self.thresholds), covariance)
        found: dict[str | None, NoThreshold] = {None: joint}
        for k in self.thresholds:
            own = self._without([k], covariance) if len(self.thresholds) > 1 else joint
            test = joint.test if joint.test.pvalue > own.test.pvalue else own.test
            found[self.search.function.parameters.names[k]] = own._replace(test=test)
        return found
