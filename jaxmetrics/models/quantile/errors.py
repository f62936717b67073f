"""The covariance of a model's quantile fits, one by one and jointly."""

import dataclasses
import functools
from typing import Any

import numpy as np

from jaxmetrics.core._groups import Groups, group_sums
from jaxmetrics.core._regression import Regression
from jaxmetrics.inference import quantile
from jaxmetrics.inference.grams import weighted_grams
from jaxmetrics.inference.sandwich import Covariance, sandwich
from jaxmetrics.models.quantile.model import LinearQuantiles
from jaxmetrics.models.samples.vcov import Described, VcovOptions


def checked_method(options: VcovOptions) -> str:
    method = "nid" if options.vcov is None else options.vcov
    if method not in quantile.METHODS:
        raise ValueError(f"for quantiles, vcov must be one of {', '.join(quantile.METHODS)}; got {method!r}")
    if method == "iid" and options.cluster is not None:
        raise ValueError('with cluster=, vcov must be "nid" or "ker"')
    return method


def neighbours(taus: np.ndarray, nobs: float) -> np.ndarray:
    """The quantiles whose fits the `nid` method needs: all those below, then all those above."""
    widths = quantile.bandwidths(taus, nobs)
    return np.concatenate([taus - widths, taus + widths])


@dataclasses.dataclass(frozen=True)
class QuantileErrors:
    """`beside` has the coefficients at the `neighbours`, if the method needs them."""

    model: LinearQuantiles
    taus: np.ndarray
    coefs: np.ndarray
    beside: np.ndarray | None
    options: VcovOptions
    converged: np.ndarray | bool = True

    @functools.cached_property
    def designs(self) -> list[Regression]:
        return [self.model.design(coef) for coef in self.coefs]

    @functools.cached_property
    def clusters(self) -> tuple[str, Groups] | None:
        found = self.options.clusters(self.model.problem.sample)
        if len(found) > 1 or any(groups.limit < 2 for groups in found.values()):
            raise ValueError("for quantiles, cluster must be one column with at least two groups")
        return next(iter(found.items()), None)

    @functools.cached_property
    def bandwidths(self) -> np.ndarray:
        return quantile.bandwidths(
            self.taus, self.designs[0].nobs, halved=checked_method(self.options) != "iid"
        )

    def _resid(self, k: int) -> np.ndarray:
        y = self.model.problem.y
        return self.model.own_weights * quantile.without_rounding(
            y - self.model.fitted(self.coefs[k : k + 1])[0], y
        )

    def _densities(self, model: LinearQuantiles, chosen: slice) -> Any:
        """A function of the rows of one of the model's `pieces`, for the `chosen` quantiles."""
        method, counts = checked_method(self.options), model.problem.sample.counts
        fits, widths, own = range(len(self.taus))[chosen], self.bandwidths[chosen], model.own_weights
        if self.beside is not None:
            low, high = (side[chosen] for side in np.split(self.beside, 2))
            floors = (
                np.abs(model.fitted(high, slice(None, None, max(1, len(own) // 256)))).mean(1)
                * 1e-3
                * own.mean()
            )

            def quotients(rows: slice) -> np.ndarray:
                rises = (
                    model.fitted(high - low, rows)
                    if model.is_linear
                    else model.fitted(high, rows) - model.fitted(low, rows)
                )
                return quantile.difference_quotients(rises * own[rows], widths, floors)

            return quotients
        if method == "ker":
            scales = np.array(
                [
                    quantile.kernel_width(self._resid(k), counts, self.taus[k], self.bandwidths[k])
                    for k in fits
                ]
            )
            return lambda rows: quantile.normal_kernel(
                (model.problem.y[rows] - model.fitted(self.coefs[chosen], rows)) * own[rows], scales
            )
        slopes = np.array(
            [
                quantile.sparsity(self._resid(k), counts, self.designs[k].rank, self.bandwidths[k])
                for k in fits
            ]
        )
        return lambda rows: np.outer(1 / np.where(slopes > 0, slopes, np.inf), np.ones_like(own[rows]))

    def _breads(self, chosen: slice) -> quantile.Breads:
        design, taus = self.designs[chosen.start or 0], self.taus[chosen]

        def grams(piece: LinearQuantiles) -> np.ndarray:
            densities, weights = (
                self._densities(piece, chosen),
                piece.problem.sample.weights * piece.own_weights,
            )
            Q = (piece.X if piece.is_linear else design.X) @ design.basis
            return weighted_grams(Q, lambda rows: densities(rows) * weights[rows], len(taus))

        return quantile.breads(design, functools.reduce(np.add, map(grams, self.model.pieces())), taus)

    @functools.cached_property
    def breads(self) -> quantile.Breads:
        every = [slice(None)] if self.model.is_linear else [slice(k, k + 1) for k in range(len(self.taus))]
        return quantile.Breads(*map(np.concatenate, zip(*map(self._breads, every), strict=True)))

    def _within_clusters(self, design: Regression) -> np.ndarray:
        """The terms whose scores must cancel in every cluster. Only the fit's own few rows would be left."""
        if self.clusters is None:
            return np.zeros(len(design.dropped), bool)
        probe = np.random.default_rng(0).normal(size=(len(design.X), 1))
        resid = (probe - design.X @ design.project(probe))[:, 0]
        return np.isnan(sandwich(design._replace(resid=resid), "HC0", [self.clusters[1]]).standard_errors())

    @functools.cached_property
    def undetermined(self) -> np.ndarray:
        """`(quantiles, terms)`: the coefficients that have no standard error."""
        designs = self.designs[:1] if self.model.is_linear else self.designs
        failed = ~np.reshape(self.converged, (-1, 1))
        return self.breads.undetermined | failed | np.array([self._within_clusters(one) for one in designs])

    def _scores(self, k: int) -> np.ndarray:
        return self.model.problem.sample.weights * quantile.score_signs(self._resid(k), self.taus[k])

    def influence(self, k: int) -> np.ndarray:
        """The scores times the bread."""
        design, effects = self.designs[k], self.designs[k].X * self._scores(k)[:, None]
        return np.where(self.breads.undetermined[k], np.nan, effects @ design.basis @ self.breads.bases[k].T)

    @functools.cached_property
    def _known_cluster_scores(self) -> dict[int, np.ndarray]:
        return {}

    def _cluster_scores(self, k: int, groups: Groups) -> np.ndarray:
        """A fit shrinks each cluster's score by its leverage. Adding that back keeps intervals honest."""
        if k not in self._known_cluster_scores:
            design = self.designs[k]
            sums = group_sums(design.X, self._scores(k), groups) @ design.basis
            pull = np.einsum("ij,ij->i", design.X, (sums @ design.basis.T)[groups.codes])
            self._known_cluster_scores[k] = (
                sums + group_sums(design.X, design.weights * pull, groups) @ design.basis
            )
        return self._known_cluster_scores[k]

    @property
    def df(self) -> int:
        return self.clusters[1].limit - 1 if self.clusters else int(self.designs[0].df_resid)

    def describe(self, bandwidth: str) -> tuple[str, str]:
        method = checked_method(self.options)
        text = f"{quantile.METHODS[method]}, Hall-Sheather bandwidth {bandwidth}"
        if self.clusters is None:
            return method, text
        name, groups = self.clusters
        return f"by {name}", f"clustered by {name} ({groups.limit:,} clusters), with the density from {text}"

    def single(self, k: int) -> Described:
        basis, tau = self.breads.bases[k], self.taus[k]
        if self.clusters is None:
            covariance = Covariance(basis, tau * (1 - tau) * np.eye(len(basis)), self.df)
        else:
            sums = self._cluster_scores(k, self.clusters[1])
            covariance = Covariance(basis, sums.T @ sums, self.df, (len(sums),))
        return Described(covariance, *self.describe(f"{self.bandwidths[k]:.3g}"))

    def joint(self, terms: list[int]) -> np.ndarray:
        """The covariance of these coefficients at every quantile, quantile by quantile."""
        bases, fits = self.breads.bases[:, terms], range(len(self.taus))
        if self.clusters:
            effects = np.hstack([self._cluster_scores(k, self.clusters[1]) @ bases[k].T for k in fits])
            covariance = effects.T @ effects
        else:
            roots = np.vstack(list(bases))
            if not self.model.is_linear:
                whitened = (d.X @ d.basis * np.sqrt(d.weights)[:, None] for d in self.designs)
                roots = np.vstack([basis @ Q.T for basis, Q in zip(bases, whitened, strict=True)])
            bridge = np.minimum.outer(self.taus, self.taus) - np.outer(self.taus, self.taus)
            covariance = roots @ roots.T * np.kron(bridge, np.ones((len(terms),) * 2))
        unknown = self.undetermined[:, terms].ravel()
        return np.where(unknown[:, None] | unknown, np.nan, covariance)
