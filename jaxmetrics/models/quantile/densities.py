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

    def from_residuals(self, method: str, fits: np.ndarray) -> Estimated:
        """By `"ker"` or `"iid"`, at some of the quantiles."""
        scales = np.zeros(len(self.taus))
        for k in fits:
            resid, counts = self._all_residuals(k)
            if method == "ker":
                scales[k] = quantile.kernel_width(resid, counts, self.taus[k], self.bandwidths[k])
            else:
                scales[k] = quantile.sparsity(resid, counts, self.designs[k].rank, self.bandwidths[k])

        def density(piece: LinearQuantiles, fits: np.ndarray) -> OnRows:
            y, own = piece.problem.y, piece.own_weights
            if method == "iid":
                return lambda rows: np.outer(1 / np.where(scales > 0, scales, np.inf)[fits], own[rows] > 0)
            return lambda rows: quantile.normal_kernel(
                (y[rows] - piece.fitted(self.coefs[fits], rows)) * own[rows], scales[fits]
            )

        none = np.zeros(len(fits))
        return Estimated(self._breads(density, fits), np.full(len(fits), method), none, none)

    def with_kernel_where_needed(self, nid: Estimated) -> Estimated:
        """A kernel would make up a density from ties, or from the rows that the fit passes through."""
        design = self.designs[0]
        between, exact = 2 * self.bandwidths * design.nobs, np.zeros(len(self.taus))
        if not len(
            fits := np.flatnonzero(
                quantile.nid_is_unreliable(between, design.rank, nid.crossed / design.nobs)
            )
        ):
            return nid

        def off_the_fit(piece: LinearQuantiles, fits: np.ndarray) -> OnRows:
            off = np.array([residuals(piece, coef) != 0 for coef in self.coefs[fits]])
            exact[fits] += ~off @ piece.problem.sample.counts
            return lambda rows: off[:, rows]

        blind = self._breads(off_the_fit, fits).undetermined
        untied = (exact - design.rank < between)[fits]
        if not len(fits := fits[untied]):
            return nid
        kernel = self.from_residuals("ker", fits).breads
        nid.breads.bases[fits], nid.breads.undetermined[fits] = (
            kernel.bases,
            kernel.undetermined | blind[untied],
        )
        nid.methods[fits], nid.clipped[fits] = "ker", 0
        return nid
