"""The errors' density at each fitted quantile, and the bread of the sandwich that it gives."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxmetrics._memory import refuse_beyond_memory
from jaxmetrics.core._regression import Regression
from jaxmetrics.inference import quantile
from jaxmetrics.inference.grams import weighted_grams
from jaxmetrics.models.quantile.model import LinearQuantiles

OnRows = Callable[[slice], np.ndarray]
Density = Callable[[LinearQuantiles, np.ndarray], OnRows]
"""For one of the model's `pieces` and some of the fits: a row of densities for each fit."""


class Estimated(NamedTuple):
    """Each has an entry per quantile."""

    breads: quantile.Breads
    methods: np.ndarray
    clipped: np.ndarray
    """The observations at which `nid` finds no density."""
    crossed: np.ndarray
    """Those of them at which its two fits cross, and do not just meet."""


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
    designs: Sequence[Regression]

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

    def from_neighbours(self, beside: np.ndarray) -> Estimated:
        """`beside` has the fits a bandwidth below each quantile, then those above."""
        (lows, highs), (clipped, crossed) = np.split(beside, 2), np.zeros((2, len(self.taus)))

        def density(piece: LinearQuantiles, fits: np.ndarray) -> OnRows:
            low, high, own, counts = lows[fits], highs[fits], piece.own_weights, piece.problem.sample.counts
            floors = np.abs(piece.fitted(high, slice(None, None, max(1, len(own) // 256)))).mean(1)
            floors *= 1e-3 * own.mean()

            def quotients(rows: slice) -> np.ndarray:
                rises = own[rows] * (
                    piece.fitted(high - low, rows)
                    if piece.is_linear
                    else piece.fitted(high, rows) - piece.fitted(low, rows)
                )
                densities = quantile.difference_quotients(rises, self.bandwidths[fits], floors)
                if not densities.all():
                    clipped[fits] += (densities == 0) @ counts[rows]
                    crossed[fits] += quantile.crossings(rises, floors) @ counts[rows]
                return densities

            return quotients

        breads = self._breads(density, np.arange(len(self.taus)))
        return Estimated(breads, np.full(len(self.taus), "nid"), clipped, crossed)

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
        return Estimated(breads, np.full(len(fits), method), *np.zeros((2, len(fits))))

    def _off_the_fit(self, piece: LinearQuantiles, fits: np.ndarray) -> OnRows:
        off = np.array([residuals(piece, coef) != 0 for coef in self.coefs[fits]])
        return lambda rows: off[:, rows]

    def by_default(self, beside: np.ndarray) -> Estimated:
        """`nid`, or `ker` where that is unreliable.

        A kernel would make up a density from ties, or for a term whose rows the fit all passes through.
        """
        design, count = self.designs[0], len(self.taus)
        between, nid = (
            2 * self.bandwidths * design.nobs,
            functools.cache(lambda: self.from_neighbours(beside)),
        )
        switches, widths = quantile.are_too_few(between, design.rank), np.zeros(count)
        if not switches.all():
            switches |= quantile.cross_too_often(nid().crossed, design.nobs)
        for k in np.flatnonzero(switches).tolist():
            resid, counts = self._all_residuals(k)
            switches[k] = counts @ (resid == 0) - design.rank < between[k]
            widths[k] = quantile.kernel_width(resid, counts, self.taus[k], self.bandwidths[k])
        if not len(fits := np.flatnonzero(switches)):
            return nid()
        bases, undetermined = self._breads(self._kernel(widths), fits)
        undetermined |= self._breads(self._off_the_fit, fits).undetermined
        if switches.all():
            return Estimated(
                quantile.Breads(bases, undetermined), np.full(count, "ker"), *np.zeros((2, count))
            )
        found = nid()
        found.breads.bases[fits], found.breads.undetermined[fits] = bases, undetermined
        found.methods[fits], found.clipped[fits] = "ker", 0
        return found
