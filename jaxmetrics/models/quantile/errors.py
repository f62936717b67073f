"""The covariance of a model's quantile fits, one by one and jointly."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from jaxmetrics.data.vcov import Described, VcovOptions
from jaxmetrics.estimators.linearization import Linearization
from jaxmetrics.inference import quantile
from jaxmetrics.inference.sandwich import Covariance
from jaxmetrics.models.quantile.densities import Densities, Estimated, residuals
from jaxmetrics.models.quantile.model import LinearQuantiles
from jaxmetrics.report.figures import listed
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.groups import Groups


def checked_method(options: VcovOptions) -> str:
    return quantile.checked_method(options.vcov, options.cluster is not None)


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
    terms: Sequence[Sequence[int]] | None = None
    """The columns of each. With them, `ker` takes the place of `nid` where it covers better."""

    @functools.cached_property
    def designs(self) -> list[Linearization]:
        return [self.model.design(coef) for coef in self.coefs]

    @functools.cached_property
    def clusters(self) -> tuple[str, Groups] | None:
        found = self.options.clusters(self.model.problem.sample)
        if len(found) > 1 or any(groups.limit < 2 for groups in found.values()):
            raise InputError("for quantiles, cluster must be one column with at least two groups")
        return next(iter(found.items()), None)

    @functools.cached_property
    def bandwidths(self) -> np.ndarray:
        return quantile.bandwidths(
            self.taus, self.designs[0].nobs, halved=checked_method(self.options) != "iid"
        )

    @functools.cached_property
    def _densities(self) -> Densities:
        return Densities(self.model, self.taus, self.coefs, self.bandwidths, self.designs)

    @functools.cached_property
    def _estimated(self) -> Estimated:
        if self.beside is None:
            return self._densities.from_residuals(checked_method(self.options))
        if self.terms is None:
            return self._densities.from_neighbours(self.beside)
        return self._densities.by_default(self.beside, self.terms)

    @functools.cached_property
    def breads(self) -> quantile.Breads:
        return self._estimated.breads

    def _within_clusters(self, design: Linearization) -> np.ndarray:
        if self.clusters is None:
            return np.zeros(len(design.dropped), bool)
        return np.asarray(quantile.cancel_within_clusters(design, self.clusters[1]))

    @functools.cached_property
    def undetermined(self) -> np.ndarray:
        """`(quantiles, terms)`: the coefficients that have no standard error."""
        designs = self.designs[:1] if self.model.is_linear else self.designs
        failed = ~np.reshape(self.converged, (-1, 1))
        return self.breads.undetermined | failed | np.array([self._within_clusters(one) for one in designs])

    def _scores(self, k: int) -> np.ndarray:
        return self.model.problem.sample.weights * np.asarray(
            quantile.score_signs(residuals(self.model, self.coefs[k]), self.taus[k])
        )

    def influence(self, k: int) -> np.ndarray:
        """The scores times the bread."""
        design, effects = self.designs[k], self.designs[k].X * self._scores(k)[:, None]
        return np.where(self.breads.undetermined[k], np.nan, effects @ design.basis @ self.breads.bases[k].T)

    @functools.cached_property
    def _known_cluster_scores(self) -> dict[int, np.ndarray]:
        return {}

    def _cluster_scores(self, k: int, groups: Groups) -> np.ndarray:
        if k not in self._known_cluster_scores:
            self._known_cluster_scores[k] = np.asarray(
                quantile.cluster_scores(self.designs[k], self._scores(k), groups)
            )
        return self._known_cluster_scores[k]

    @property
    def df(self) -> int:
        return self.clusters[1].limit - 1 if self.clusters else int(self.designs[0].df_resid)

    def describe(self, fits: slice) -> tuple[str, str]:
        """A label and a description, for some of the quantiles."""
        methods, widths = self._estimated.methods[fits], self.bandwidths[fits]
        label, spread = (
            " or ".join(dict.fromkeys(methods)),
            dict.fromkeys(f"{w:.3g}" for w in (widths.min(), widths.max())),
        )
        text = quantile.METHODS[methods[0] if len(set(methods)) == 1 else "nid"]
        if self.terms is not None and "ker" in methods:
            taus = listed([f"{tau:g}" for tau in self.taus[fits][methods == "ker"]])
            text += f"; {quantile.METHODS['ker']} at {taus}" if "nid" in methods else ""
            text += ", as nid has too few rows or its fits cross"
        text += f", Hall-Sheather bandwidth {' to '.join(spread)}"
        if clipped := self._estimated.clipped[fits].max():
            most = "up to " if len(methods) > 1 else ""
            text += f", {most}{clipped:,.0f} of {self.designs[0].nobs:,.0f} densities clipped to zero"
        if self.clusters is None:
            return label, text
        name, groups = self.clusters
        return f"by {name}", f"clustered by {name} ({groups.limit:,} clusters), with the density from {text}"

    def single(self, k: int) -> Described:
        basis, tau = self.breads.bases[k], self.taus[k]
        if self.clusters is None:
            covariance = Covariance(basis, tau * (1 - tau) * np.eye(len(basis)), self.df)
        else:
            sums = self._cluster_scores(k, self.clusters[1])
            covariance = Covariance(basis, sums.T @ sums, self.df, (len(sums),))
        return Described(covariance, *self.describe(slice(k, k + 1)))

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
