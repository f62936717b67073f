"""Exact quantile regression in a few passes over many rows (after Portnoy and Koenker, 1997).

Fits to a subsample on either side of `tau` bound a band of rows. One pass collects them, and sums the rest.
The next checks that the fit to those leaves every other row on its side; any that it does not join the band.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np

from jaxmetrics.estimators.fitting import quietly
from jaxmetrics.estimators.linearization import with_residuals
from jaxmetrics.estimators.ols import regress
from jaxmetrics.estimators.quantile.multipass_models import RUNGS, BandModel
from jaxmetrics.estimators.quantile.subsample import NoisyRows, Subsample, joined, with_noise
from jaxmetrics.estimators.solution import Solution, status_of
from jaxmetrics.losses import checks_of_columns, sum_of_checks
from jaxmetrics.runtime.batching import stacked
from jaxmetrics.runtime.memory import refuse_beyond_memory
from jaxmetrics.solvers.least_squares import factorize
from jaxmetrics.solvers.quantile.ties import deciding_point

_BAND_ELEMENTS = 3 * 2**23
_BLOCK_ELEMENTS = 2**18
_TIED_SHARE = 1e-3
_MOST_TRIALS = 6
_LEAST_SAVING, _LEAST_ROWS = 8, 2**18


def _jitter_for_ties(rows: NoisyRows, planes: np.ndarray) -> float:
    """Far below the residuals and far above rounding; or zero, if no plane passes through many rows."""
    X, y = (array[:: max(len(rows.y) // 4096, 1)] for array in rows[:2])
    level = np.median(np.abs(y[y != 0])) if y.any() else 1.0
    sizes = np.abs(y - planes @ X.T)
    tied = sizes <= 1e-12 * (level + np.abs(y))
    if tied[k := tied.sum(1).argmax()].sum() <= X.shape[1] + _TIED_SHARE * len(y):
        return 0.0
    return max(2.0**-27 * (level if tied[k].all() else np.median(sizes[k, ~tied[k]])), 2.0**-40 * level)


class _Search:
    """Quantiles of one model that are near enough to share a band, in ascending order."""

    def __init__(self, model: BandModel, taus: np.ndarray) -> None:
        self.model, self.taus, self._margin = model, taus, model.margin(taus).max()
        self.solution: Solution | None = None
        self._trials = 0
        self._trial: Solution

    @property
    def expected_elements(self) -> float:
        share = min(np.ptp(self.taus) + 2.5 * self._margin, 1)
        return share * self.model.subsample.seen * (len(self.model.dropped) + 3)

    def _shaken(self, rows: NoisyRows) -> np.ndarray:
        return rows.y + self._jitter * rows.noise if self._jitter else rows.y

    def _place_band(self) -> None:
        """Fit each rung's edges. An edge that is not fitted is NaN, and leaves no row out."""
        refuse_beyond_memory(f"the band of rows near tau {self.taus[0]:g}", 4 * self.expected_elements)
        rows, middle = self.model.sample, self.taus.mean()
        levels = self.taus[[0, -1]] + self._margin * np.outer(2.0 ** np.arange(RUNGS), [-1, 1])
        inside = (levels > 0) & (levels < 1) & (np.arange(RUNGS) <= self.model.last_rung)[:, None]
        taus = np.append(levels[inside], middle)
        planes = self.model.solver(rows.X, rows.y, taus, rows.weights).coef
        self._jitter = _jitter_for_ties(rows, planes)
        if self._jitter:
            planes = self.model.solver(rows.X, self._shaken(rows), taus, rows.weights).coef
        self._center, self._edges = planes[-1], np.full((RUNGS, 2, planes.shape[1]), np.nan)
        self._edges[inside], self._sums = planes[:-1], np.zeros((2, planes.shape[1]))
        self._band, self._sides = list[NoisyRows](), list[np.ndarray]()

    def begin_pass(self) -> None:
        if not self._trials:
            self._place_band()
        self._entered, (self._losses, self._gaps) = 0, np.zeros((2, len(self.taus)))

    def _collect(self, rows: NoisyRows) -> None:
        y, bounds = self._shaken(rows), self._edges[0] @ rows.X.T
        for rung, places in self.model.rungs(rows.X):
            bounds[:, places] = self._edges[rung] @ rows.X[places].T
        sides = np.array([(y > bounds[1]) & ~(y <= bounds[0]), (y < bounds[0]) & ~(y >= bounds[1])])
        self._sums += (rows.weights * sides) @ rows.X
        self._sides.append(np.packbits(sides, 1))
        self._band.append(rows.take(np.flatnonzero(~(sides[0] | sides[1]))))

    def _verify(self, rows: NoisyRows, batch: int) -> None:
        resid = true = self._shaken(rows) - self._shaken_coef @ rows.X.T
        if self._jitter:
            true = rows.y - self._trial.coef @ rows.X.T
            self._gaps += np.where(true * resid < 0, np.abs(true), 0) @ rows.weights
        self._losses += checks_of_columns(true.T, self.taus, rows.weights)
        wrong = np.packbits([~(resid >= 0).all(0), ~(resid <= 0).all(0)], 1) & self._sides[batch]
        if wrong.any() and not self._is_overrun():
            sides, places = np.unpackbits(wrong, 1).nonzero()
            self._band.append(entering := rows.take(places))
            self._sums -= (entering.weights * (sides == [[0], [1]])) @ entering.X
            self._sides[batch] ^= wrong
            self._entered += len(places)

    def absorb(self, rows: NoisyRows, batch: int) -> None:
        if self._trials:
            self._verify(self.model.on_columns(rows), batch)
        else:
            self._collect(self.model.on_columns(rows))

    def _is_overrun(self) -> bool:
        return self._entered * (len(self._center) + 3) > self.expected_elements

    def _fit_band(self, band: NoisyRows, tau: float) -> tuple[np.ndarray, Solution] | None:
        """The fit to the outcome with its ties broken, and the fit through the same rows as they are."""
        resid, pull = self._shaken(band) - band.X @ self._center, np.array([tau, tau - 1]) @ self._sums
        if (solution := self.model.solve_band(band, resid, pull, tau)) is None:
            return None
        step = solution.coef
        coef = shaken = self._center + step
        if self._jitter:
            on = np.abs(resid - band.X @ step) <= 1e-9 * (np.abs(resid) + np.abs(band.X) @ np.abs(step))
            coef = regress(band.X[on], band.y[on], np.ones(on.sum()))[0].coef
        return shaken, dataclasses.replace(solution, coef=coef, loss=None)

    def end_pass(self) -> None:
        if self._trials and not self._entered:
            rounding = 2.0**-8 * self._jitter * self.model.sample.weights.sum() + np.finfo(float).tiny
            gap = self._gaps / (self._losses + 1e10 * rounding)
            status = np.where(self._trial.converged, status_of(gap <= 1e-10), self._trial.status)
            changes = {"loss": self._losses, "optimality": np.maximum(self._trial.optimality, gap)}
            self.solution = dataclasses.replace(self._trial, status=status, **changes)
            self._band, self._sides = [], []
            return
        self._band = [joined(self._band)]
        hopeful = not self._is_overrun() and self._trials < _MOST_TRIALS
        if hopeful and all(fits := [self._fit_band(self._band[0], tau) for tau in self.taus]):
            self._shaken_coef, self._trial = stacked(fits)
            self._trials += 1
        else:
            self._margin, self._trials, self._band = 3 * self._margin, 0, []


def _searches(model: BandModel, taus: np.ndarray) -> list[_Search]:
    runs: list[list[float]] = []
    for tau in np.unique(taus):
        if not runs or tau - runs[-1][0] > 3 * model.margin(tau):
            runs.append([])
        runs[-1].append(tau)
    return [_Search(model, np.array(run)) for run in runs]


def _directly(model: BandModel, taus: np.ndarray) -> Solution:
    X, y, weights, _ = model.sample
    solution = model.solver(X, y, taus, weights)
    losses = [
        sum_of_checks(y - X @ coef, tau, weights) for coef, tau in zip(solution.coef, taus, strict=True)
    ]
    return dataclasses.replace(solution, loss=np.array(losses))


def _in_given_order(searches: Sequence[_Search], taus: np.ndarray) -> Solution:
    places = np.unique(taus, return_inverse=True)[1]
    return jax.tree.map(lambda *leaves: np.concatenate(leaves)[places], *(one.solution for one in searches))


@quietly()
def solve_in_passes(
    read: Callable[[], Iterable[NoisyRows]], jobs: Sequence[tuple[BandModel, np.ndarray]]
) -> list[Solution]:
    """Each model at each of its quantiles. As many share a pass as their bands have room for."""
    if not jobs[0][0].subsample.threshold:
        return [_directly(model, taus) for model, taus in jobs]
    searches = [_searches(model, taus) for model, taus in jobs]
    while waiting := [search for own in searches for search in own if search.solution is None]:
        needs = np.cumsum([search.expected_elements for search in waiting])
        active = waiting[: max(int(np.searchsorted(needs, _BAND_ELEMENTS)), 1)]
        for search in active:
            search.begin_pass()
        for batch, rows in enumerate(read()):
            for search in active:
                search.absorb(rows, batch)
        for search in active:
            search.end_pass()
    return [_in_given_order(own, taus) for own, (_, taus) in zip(searches, jobs, strict=True)]


def solve_if_tall(
    X: np.ndarray, y: np.ndarray, taus: Any, weights: np.ndarray, solver: Callable[..., Solution]
) -> Solution | None:
    """For rows in memory, if they are so many and the quantiles so close that passes beat `solver` alone.

    It is a `Solver` that also takes the deciding `point`.
    """
    n, p = X.shape
    size = int((4 * n * p**0.5) ** (2 / 3)) + 4  # about that of the band which it gives
    size = -(-size // (step := 2 ** size.bit_length() // 4)) * step  # few sizes, so few compilations
    if (
        n < max(_LEAST_SAVING * size, _LEAST_ROWS)
        or np.size(taus) > 3
        or np.ptp(taus) > 2 * (p / size) ** 0.5
    ):
        return None
    step = max(_BLOCK_ELEMENTS // p, 1024)
    blocks = ((X[k : k + step], y[k : k + step], weights[k : k + step]) for k in range(0, n, step))
    batches = list(with_noise(blocks))
    subsample = Subsample(size, float(weights.sum()) / (1.05 * size))
    for rows in batches:
        subsample.add(rows)
    sample = subsample.rows()
    # Very uneven weights leave a small sample, and a rare category may be missed.
    if len(sample.y) < size or (factor := factorize(sample.X, sample.weights)).dropped.any():
        return None
    design = with_residuals(*sample[:3], factor=factor)
    solver = functools.partial(solver, point=deciding_point(factor, X, y, weights))
    solution = solve_in_passes(lambda: batches, [(BandModel(design, subsample, solver), np.ravel(taus))])[0]
    shaped = jax.tree.map(lambda leaf: leaf.reshape(np.shape(taus) + leaf.shape[1:]), solution)
    return shaped if solution.converged.all() else None
