"""The errors' density at each fitted quantile, and the bread of the sandwich that it gives."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jaxmetrics.estimators.linearization import Linearization
from jaxmetrics.inference import quantile
from jaxmetrics.inference.grams import weighted_grams
from jaxmetrics.models.quantile.model import LinearQuantiles
from jaxmetrics.runtime.memory import refuse_beyond_memory
from jaxmetrics.runtime.types import Array

OnRows = Callable[[slice], Array]
Density = Callable[[LinearQuantiles, np.ndarray], OnRows]
"""For one of the model's `pieces` and some of the fits: a row of densities for each fit."""


class Estimated(NamedTuple):
    """Each has an entry per quantile."""

    breads: quantile.Breads
    methods: np.ndarray
    clipped: np.ndarray
    """The observations at which `nid` finds no density."""


def residuals(model: LinearQuantiles, coef: np.ndarray) -> np.ndarray:
    """Weighted, and exactly zero in the rows that the fit passes through."""
    y = model.problem.y
    return model.own_weights * quantile.without_rounding(y - model.fitted(coef[None])[0], y)


@dataclasses.dataclass(frozen=True)
class Densities:
    model: LinearQuantiles
    taus: np.ndarray
    coefs: np.ndarray
    bandwidths: np.ndarray
    designs: Sequence[Linearization]

    def _shared_breads(self, density: Density, fits: np.ndarray) -> quantile.Breads:
        design = self.designs[fits[0]]

        def grams(piece: LinearQuantiles) -> np.ndarray:
            on_rows, weights = density(piece, fits), piece.problem.sample.weights * piece.own_weights
            Q = (piece.X if piece.is_linear else design.X) @ design.basis
            return weighted_grams(Q, lambda rows: on_rows(rows) * weights[rows], len(fits))

        return quantile.breads(
            design, functools.reduce(np.add, map(grams, self.model.pieces())), self.taus[fits]
        )

    def _breads(self, density: Density, fits: np.ndarray) -> quantile.Breads:
        """Linear fits share their design, and so one pass."""
        parts = [
            self._shared_breads(density, own) for own in ([fits] if self.model.is_linear else fits[:, None])
        ]
        return quantile.Breads(*map(np.concatenate, zip(*parts, strict=True)))

    def from_neighbours(self, beside: np.ndarray, tallies: np.ndarray | None = None) -> Estimated:
        """`beside` has the fits a bandwidth below each quantile, then those above.

        The same pass fills the two rows of `tallies`: the observations where those cross, and on the fit.
        """
        (lows, highs), clipped = np.split(beside, 2), np.zeros(len(self.taus))

        def density(piece: LinearQuantiles, fits: np.ndarray) -> OnRows:
            low, high, own, counts = lows[fits], highs[fits], piece.own_weights, piece.problem.sample.counts
            floors = np.abs(piece.fitted(high, slice(None, None, max(1, len(own) // 256)))).mean(1)
            floors *= 1e-3 * own.mean()

            def quotients(rows: slice) -> Array:
                rises = own[rows] * (
                    piece.fitted(high - low, rows)
                    if piece.is_linear
                    else piece.fitted(high, rows) - piece.fitted(low, rows)
                )
                densities = quantile.difference_quotients(rises, self.bandwidths[fits], floors)
                if not densities.all():
                    clipped[fits] += (densities == 0) @ counts[rows]
                if tallies is not None:
                    sizes = np.abs(piece.fitted(self.coefs[fits], rows) - piece.problem.y[rows])
                    tallies[0, fits] += quantile.crossings(rises, floors) @ counts[rows]
                    tallies[1, fits] += quantile.meetings(sizes, floors / own.mean()) @ counts[rows]
                return densities

            return quotients

        breads = self._breads(density, np.arange(len(self.taus)))
        return Estimated(breads, np.full(len(self.taus), "nid"), clipped)

    def _all_residuals(self, k: int) -> tuple[np.ndarray, np.ndarray]:
        """With their counts."""
        if stream := self.model.problem.sample.stream:
            refuse_beyond_memory(
                "the residuals for a kernel", 6 * stream.reader.counted().used, 'Give vcov="nid"'
            )
        parts = [(residuals(one, self.coefs[k]), one.problem.sample.counts) for one in self.model.pieces()]
        resid, counts = zip(*parts, strict=True)
        return np.concatenate(resid), np.concatenate(counts)

    def _kernel(self, widths: np.ndarray) -> Density:
        return lambda piece, fits: (
            lambda rows: quantile.normal_kernel(
                (piece.problem.y[rows] - piece.fitted(self.coefs[fits], rows)) * piece.own_weights[rows],
                widths[fits],
            )
        )

    def from_residuals(self, method: str) -> Estimated:
        """By `"ker"` or `"iid"`."""
        fits, scales = np.arange(len(self.taus)), np.zeros(len(self.taus))
        for k in range(len(fits)):
            if method == "ker":
                scales[k] = quantile.kernel_width(*self._all_residuals(k), self.taus[k], self.bandwidths[k])
            else:
                scales[k] = quantile.sparsity(
                    *self._all_residuals(k), self.designs[k].rank, self.bandwidths[k]
                )

        def constant(piece: LinearQuantiles, fits: np.ndarray) -> OnRows:
            return lambda rows: np.outer(
                1 / np.where(scales > 0, scales, np.inf)[fits], piece.own_weights[rows] > 0
            )

        breads = self._breads(self._kernel(scales) if method == "ker" else constant, fits)
        return Estimated(breads, np.full(len(fits), method), np.zeros(len(fits)))

    def _off_the_fit(self, piece: LinearQuantiles, fits: np.ndarray) -> OnRows:
        off = np.array([residuals(piece, coef) != 0 for coef in self.coefs[fits]])
        return lambda rows: off[:, rows]

    def by_default(self, beside: np.ndarray, terms: Iterable[Sequence[int]]) -> Estimated:
        """`nid`, or `ker` where that is unreliable. Neither may make up a density from ties."""
        design, count = self.designs[0], len(self.taus)
        switches = quantile.are_too_few(self.bandwidths, quantile.rows_per_coefficient(design, terms))
        crossed, on_the_fit = tallies = np.zeros((2, count))
        if switches.all():
            blank = quantile.Breads(
                np.zeros((count, *design.basis.shape)), np.ones((count, len(design.basis)), bool)
            )
            found = Estimated(blank, np.full(count, "ker"), np.zeros(count))
        else:
            found = self.from_neighbours(beside, tallies)
        fits, widths = (
            np.flatnonzero(switches | quantile.cross_too_often(crossed, design.nobs)),
            np.zeros(count),
        )
        for k in fits.tolist():
            resid, counts = self._all_residuals(k)
            on_the_fit[k] = counts @ (resid == 0)
            widths[k] = quantile.kernel_width(resid, counts, self.taus[k], self.bandwidths[k])
        bases, undetermined = found.breads
        if len(fits):
            bases[fits], undetermined[fits] = self._breads(self._kernel(widths), fits)
            # Nor does a kernel find one for a term whose rows the fit all passes through.
            undetermined[fits] |= self._breads(self._off_the_fit, fits).undetermined
            found.methods[fits], found.clipped[fits] = "ker", 0
        undetermined[quantile.are_tied(on_the_fit, design, self.taus, self.bandwidths)] = True
        return found
