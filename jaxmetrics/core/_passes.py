"""Exact quantile regression on data that comes in batches (after Portnoy and Koenker, 1997).

Fits to a subsample on either side of `tau` bound a band of rows. One pass collects them, and sums the rest
into a single row. The next checks that the fit to those leaves every other row on its side; any that it does
not join the band.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxmetrics.core._fitting import quietly
from jaxmetrics.core._regression import Regression, regress
from jaxmetrics.core.quantreg import quantreg

_SUBSAMPLE_ELEMENTS = 2**23
_BAND_ELEMENTS = 2**25
_LARGEST_BAND_ELEMENTS = 2**28
_STANDARD_ERRORS = 3.5
_FIRST_RUNG, _RUNGS = 1.25, 12
_TIED_SHARE = 1e-3
_MOST_TRIALS = 6


class Rows(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    noise: np.ndarray
    """Uniform, and the same in every pass. It draws the subsample and orders tied rows."""

    def take(self, chosen: np.ndarray) -> "Rows":
        return Rows(*(array[chosen] for array in self))


def _joined(parts: Sequence[Rows]) -> Rows:
    return Rows(*map(np.concatenate, zip(*parts, strict=True)))


def with_noise(batches: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> Iterator[Rows]:
    rng = np.random.default_rng(0)
    return (Rows(X, y, weights, 1 - rng.random(len(y))) for X, y, weights in batches)


class Subsample:
    """A priority sample: a row's chance is its weight over `threshold`, which is zero while all are kept."""

    def __init__(self, p: int) -> None:
        self.size, self.threshold, self.seen = max(_SUBSAMPLE_ELEMENTS // (p + 3), 20 * p), 0.0, 0
        self._parts: list[Rows] = []

    def add(self, rows: Rows) -> None:
        self.seen += len(rows.y)
        self._parts.append(rows.take(rows.weights > self.threshold * rows.noise))
        if sum(len(part.y) for part in self._parts) > 1.5 * self.size:
            self._trim()

    def _trim(self) -> None:
        priorities = [part.weights / part.noise for part in self._parts]
        if (spare := sum(map(len, priorities)) - self.size) > 0:
            self.threshold = np.partition(np.concatenate(priorities), spare - 1)[spare - 1]
            pairs = zip(self._parts, priorities, strict=True)
            self._parts = [part.take(own > self.threshold) for part, own in pairs]

    def rows(self) -> Rows:
        """Weighted to stand for the whole, with their noise spread over its range again."""
        self._trim()
        self._parts = [kept := _joined(self._parts)]
        weights = np.maximum(kept.weights, self.threshold)
        return kept._replace(weights=weights, noise=kept.noise * np.maximum(self.threshold / kept.weights, 1))


class Result(NamedTuple):
    coef: np.ndarray
    loss: float
    converged: bool


class _Batch(NamedTuple):
    """The rows on a model's columns, and those of each rung above the first with their columns."""

    rows: Rows
    rungs: list[tuple[int, np.ndarray, np.ndarray]]


class Model:
    """`design` is a regression on stand-in rows, and `columns` makes its columns from those of a batch."""

    def __init__(
        self, design: Regression, columns: Callable[[np.ndarray], np.ndarray], subsample: Subsample
    ) -> None:
        self.columns, self.subsample, self.dropped = columns, subsample, design.dropped
        mean_leverage = design.rank / design.weights.sum()
        self._basis = design.basis / (_FIRST_RUNG * mean_leverage**0.5)
        self.error = _FIRST_RUNG * (subsample.threshold * mean_leverage) ** 0.5
        """Times `sqrt(tau (1 - tau))`, the subsample's standard error in probability, on the first rung."""

    def on_columns(self, rows: Rows) -> Rows:
        X = self.columns(rows.X)
        return rows._replace(X=X * ~self.dropped if self.dropped.any() else X)

    def batch(self, rows: Rows) -> _Batch:
        """Each rung doubles the length of a row, and so the doubt about its fitted value."""
        rows = self.on_columns(rows)
        whitened = rows.X @ self._basis
        squares = np.einsum("ij,ij->i", whitened, whitened)
        long = np.flatnonzero(squares > 1)
        rungs = np.minimum(np.ceil(np.log2(squares[long]) / 2), _RUNGS - 1).astype(int)
        members = ((rung, long[rungs == rung]) for rung in np.flatnonzero(np.bincount(rungs)).tolist())
        return _Batch(rows, [(rung, places, rows.X[places]) for rung, places in members])

    def solve(self, rows: Rows, y: np.ndarray, taus: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        """Padded to a multiple of the subsample's size, so that bands share its compilation."""
        spare = -len(y) % self.subsample.size if self.subsample.threshold else 0
        X, y, weights = np.pad(rows.X, ((0, spare), (0, 0))), *np.pad([y, rows.weights], ((0, 0), (0, spare)))
        with quietly():
            solution = quantreg(X, y, taus, weights=weights)
        return solution.coef, solution.converged


class _Trial(NamedTuple):
    shaken: np.ndarray
    """The fit to the outcome with its ties broken."""
    coef: np.ndarray
    converged: bool


class _Search:
    """One quantile of one model."""

    def __init__(self, model: Model, tau: float) -> None:
        self.model, self.tau = model, tau
        self._margin = _STANDARD_ERRORS * model.error * (tau * (1 - tau)) ** 0.5
        self.result: Result | None = None
        self._edges: np.ndarray | None = None

    @property
    def expected_elements(self) -> float:
        return min(2.5 * self._margin, 1) * self.model.subsample.seen * (len(self.model.dropped) + 3)

    def _shaken(self, rows: Rows) -> np.ndarray:
        return rows.y + self._jitter * rows.noise if self._jitter else rows.y

    def _place_band(self) -> np.ndarray:
        """The planes at each rung's edges. An edge beyond every quantile is NaN, and leaves no row out."""
        rows = self.model.on_columns(self.model.subsample.rows())
        levels = self.tau + self._margin * np.outer(2.0 ** np.arange(_RUNGS), [-1, 1])
        inside = (levels > 0) & (levels < 1)
        taus = np.append(np.where(inside, levels, self.tau), self.tau)
        planes, self._jitter = self.model.solve(rows, rows.y, taus)[0], 0.0
        few = rows.take(np.arange(0, len(rows.y), max(len(rows.y) // 100_000, 1)))
        level = np.median(np.abs(few.y[few.y != 0])) if few.y.any() else 1.0
        for plane in planes:
            sizes = np.abs(few.y - few.X @ plane)
            tied = sizes <= 1e-12 * (level + np.abs(few.y))
            if tied.sum() > len(plane) + _TIED_SHARE * len(tied):
                spread = level if tied.all() else np.median(sizes[~tied])
                self._jitter = max(2.0**-27 * spread, 2.0**-40 * level)
                planes = self.model.solve(rows, self._shaken(rows), taus)[0]
                break
        self._center, self._band, self._trials = planes[-1], list[Rows](), list[_Trial]()
        return np.where(inside[..., None], planes[:-1].reshape(_RUNGS, 2, -1), np.nan)

    def begin_pass(self) -> None:
        if self.expected_elements > _LARGEST_BAND_ELEMENTS:
            raise MemoryError(
                f"at tau {self.tau:g} the rows near the fit need {8e-9 * self.expected_elements:.1f} GB"
            )
        self._edges = self._place_band() if self._edges is None else self._edges
        self._pull, self._loss, self._gap, self._entered = np.zeros(len(self._center)), 0.0, 0.0, 0

    def absorb(self, batch: _Batch) -> None:
        rows, edges = batch.rows, np.asarray(self._edges)
        y, bounds = self._shaken(rows), edges[0] @ rows.X.T
        for rung, places, X in batch.rungs:
            bounds[:, places] = edges[rung] @ X.T
        above, below = (y > bounds[1]) & ~(y <= bounds[0]), (y < bounds[0]) & ~(y >= bounds[1])
        entering = ~(above | below)
        for trial in self._trials:
            resid = y - rows.X @ trial.shaken
            entering = np.where(resid < 0, above, below)
            above, below = above & ~entering, below & ~entering
        if self._trials:
            true = rows.y - rows.X @ self._trials[-1].coef if self._jitter else resid
            self._loss += self.tau * (rows.weights @ true) - rows.weights @ np.minimum(true, 0)
            if self._jitter:
                self._gap += rows.weights @ np.where(true * resid < 0, np.abs(true), 0)
        self._pull += (rows.weights * (self.tau * above + (self.tau - 1) * below)) @ rows.X
        self._entered += int(entering.sum())
        if not self._is_overrun():
            self._band.append(rows.take(entering))

    def _is_overrun(self) -> bool:
        return bool(self._trials) and self._entered * (len(self._center) + 3) > self.expected_elements

    def _fit_band(self) -> _Trial | None:
        """`None` if the band does not hold the fit in place."""
        self._band = [band := _joined(self._band)]
        resid = self._shaken(band) - band.X @ self._center
        # The rows outside add a linear term to the loss, as one row far above the fit does.
        far = 1e4 * (band.weights @ np.abs(resid) or 1) / self.tau
        rows = _joined([band, Rows(self._pull[None] / self.tau, *np.ones((3, 1)))])
        step, converged = self.model.solve(rows, np.append(resid, far), self.tau)
        if not rows.X[-1] @ step < far / 2:
            return None
        coef = shaken = self._center + step
        if self._jitter:
            on = np.abs(resid - band.X @ step) <= 1e-9 * (np.abs(resid) + np.abs(band.X) @ np.abs(step))
            coef = regress(band.X[on], band.y[on], np.ones(on.sum()))[0].coef
        return _Trial(shaken, coef, bool(converged))

    def end_pass(self) -> None:
        if self._trials and not self._entered:
            rounding = 2.0**-8 * self._jitter * self.model.subsample.threshold * self.model.subsample.size
            exact = self._trials[-1].converged and self._gap <= 1e-10 * self._loss + rounding
            self.result, self._band = Result(self._trials[-1].coef, self._loss, exact), []
        elif not self._is_overrun() and len(self._trials) < _MOST_TRIALS and (trial := self._fit_band()):
            self._trials.append(trial)
        else:
            self._margin, self._edges, self._band = 3 * self._margin, None, []


def _directly(model: Model, taus: np.ndarray) -> list[Result]:
    rows = model.on_columns(model.subsample.rows())
    solution = quantreg(rows.X, rows.y, taus, weights=rows.weights)
    return list(map(Result, solution.coef, solution.loss, solution.converged))


def solve_in_passes(
    read: Callable[[], Iterable[Rows]], jobs: Sequence[tuple[Model, np.ndarray]]
) -> list[list[Result]]:
    """Each model at each of its quantiles. As many share a pass as their bands have room for."""
    if not jobs[0][0].subsample.threshold:
        return [_directly(model, taus) for model, taus in jobs]
    searches = [[_Search(model, tau) for tau in taus] for model, taus in jobs]
    while waiting := [search for own in searches for search in own if search.result is None]:
        needs = np.cumsum([search.expected_elements for search in waiting])
        active = waiting[: max(int(np.searchsorted(needs, _BAND_ELEMENTS)), 1)]
        for search in active:
            search.begin_pass()
        for rows in read():
            batches = {model: model.batch(rows) for model in {search.model for search in active}}
            for search in active:
                search.absorb(batches[search.model])
        for search in active:
            search.end_pass()
    return [[search.result for search in own if search.result] for own in searches]
