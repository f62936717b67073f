"""One fitted quantile."""

import dataclasses
import functools
from typing import Any

import numpy as np

from jaxmetrics.data.formulas.design import INTERCEPT
from jaxmetrics.data.types import SomeColumns
from jaxmetrics.data.vcov import Described, VcovOptions
from jaxmetrics.estimators.linearization import Linearization
from jaxmetrics.losses import sum_of_checks
from jaxmetrics.models.fits.fit import Fit
from jaxmetrics.models.fits.mean import Mean
from jaxmetrics.models.fits.resampled import Refit
from jaxmetrics.models.fits.sandwiched import Collinear
from jaxmetrics.models.quantile.errors import QuantileErrors, checked_method, neighbours
from jaxmetrics.models.quantile.model import LinearQuantiles, PenalizedQuantiles, Solved
from jaxmetrics.report.figures import Figure, readable, share
from jaxmetrics.report.table import Cell
from jaxmetrics.runtime.faults import InputError

NO_DENSITY = (
    "no density could be estimated there, because the outcome is tied or too few rows lie beyond the quantile"
)
PENALIZED = "penalised coefficients have no valid standard errors"


@dataclasses.dataclass(frozen=True)
class Quantiles:
    """The solutions that a process and its single fits share. Penalised ones have no `errors`."""

    model: LinearQuantiles
    mean: Mean
    taus: np.ndarray
    solved: Solved
    errors: QuantileErrors | None

    def with_errors(self, options: VcovOptions, beside: np.ndarray | None = None) -> "Quantiles":
        if isinstance(self.model, PenalizedQuantiles):
            raise InputError(PENALIZED)
        if checked_method(options) != "nid" or options.cluster is not None:
            self.model.problem.sample.require_rows("any covariance but nid without clusters")
        if checked_method(options) == "nid" and beside is None:
            known = self.errors.beside if self.errors else None
            beside = (
                self.model.solve(neighbours(self.taus, self.model.problem.sample.counts.sum())).optima
                if known is None
                else known
            )
        terms = list(self.mean.terms.values()) if options.vcov is None else None
        errors = QuantileErrors(
            self.model,
            self.taus,
            self.solved.coef,
            beside,
            options,
            self.solved.converged,
            terms,
        )
        _ = errors.clusters, errors.breads  # so that bad options raise now
        return dataclasses.replace(self, errors=errors)

    def only(self, k: int) -> "Quantiles":
        one, model = slice(k, k + 1), self.model
        model = (
            dataclasses.replace(model, lams=model.lams[one])
            if isinstance(model, PenalizedQuantiles)
            else model
        )
        return Quantiles(model, self.mean, self.taus[one], Solved(*(part[one] for part in self.solved)), None)

    @functools.cached_property
    def pseudo_r2(self) -> np.ndarray:
        """Koenker and Machado's: the share of the loss of a constant, or of zero, that the model removes."""
        y, weights, model = self.model.problem.y, self.model.problem.sample.weights, self.model
        centred = (
            INTERCEPT in self.mean.names
            or not model.is_linear
            or (self.errors is not None and self.errors.designs[0].spans(np.ones((len(y), 1)))[0])
        )
        totals = model.losses_of_constant(self.taus, centred)
        losses = self.solved.loss
        if isinstance(model, PenalizedQuantiles):
            losses = np.array(
                [
                    sum_of_checks(y - model.X @ coef, tau, weights)
                    for coef, tau in zip(self.solved.coef, self.taus, strict=True)
                ]
            )
        return 1 - losses / np.where(totals > 0, totals, np.nan)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class QuantileFit(Collinear, Fit):
    """A `Fit` with `tau` and `pseudo_r2`. Its `loss` is the sum of the check function."""

    _all: Quantiles
    _k: int

    @classmethod
    def of(cls, quantiles: Quantiles, k: int) -> "QuantileFit":
        model, solved = quantiles.model, quantiles.solved
        fitted = model.fitted(solved.coef[k : k + 1])[0]
        return cls(
            model.problem, quantiles.mean, solved.coef[k], fitted, bool(solved.converged[k]), quantiles, k
        )

    @property
    def tau(self) -> float:
        return float(self._all.taus[self._k])

    @property
    def loss(self) -> float:
        return float(self._all.solved.loss[self._k])

    @property
    def pseudo_r2(self) -> float:
        return float(self._all.pseudo_r2[self._k])

    @property
    def _without_errors(self) -> str:  # type: ignore[override]
        return "" if self._all.errors else PENALIZED

    @property
    def _errors(self) -> QuantileErrors:
        if self._all.errors is None:
            raise InputError(PENALIZED)
        return self._all.errors

    @property
    def _design(self) -> Linearization | None:
        return self._all.errors.designs[self._k] if self._all.errors and self._all.model.is_linear else None

    @functools.cached_property
    def _computed_vcov(self) -> Described:
        return self._errors.single(self._k)

    @property
    def _dropped(self) -> np.ndarray:
        return super()._dropped if self._design is None else self._design.dropped

    @property
    def _undetermined(self) -> np.ndarray:
        return self._errors.undetermined[self._k]

    @property
    def df_resid(self) -> int:
        return int(self._errors.designs[self._k].df_resid)

    def _inference(self, values: np.ndarray, gradients: Any, level: float) -> dict[str, np.ndarray]:
        if self._all.errors:
            blind = self._undetermined & ~self._errors.designs[self._k].dropped
            gradients = np.where(gradients[:, blind].any(1, keepdims=True), np.nan, gradients)
        return super()._inference(values, gradients, level)

    def with_vcov(self, vcov: str | None = None, *, cluster: SomeColumns | None = None) -> "QuantileFit":
        """The same estimates with `"nid"`, `"ker"` or `"iid"` errors."""
        return self._with_options(self._errors.options.changed(self._problem.sample, vcov, cluster))

    def _with_options(self, options: VcovOptions) -> "QuantileFit":
        known = self._errors.beside
        beside = (
            None if known is None or checked_method(options) != "nid" else known[self._k :: len(known) // 2]
        )
        return self.of(self._all.only(self._k).with_errors(options, beside), 0)

    @property
    def _dependence(self) -> VcovOptions:
        return self._all.errors.options if self._all.errors else VcovOptions()

    def _refits(self) -> Refit:
        one = self._all.only(self._k)
        return lambda multipliers: one.model.refit(one.taus, one.solved.coef, multipliers)[:, 0]

    def _influence(self) -> np.ndarray:
        return self._errors.influence(self._k)

    def _method(self) -> str:
        model = self._all.model
        return f"Quantile {self.tau:g}" + (
            f", lam {model.lams[self._k]:.4g}" if isinstance(model, PenalizedQuantiles) else ""
        )

    def _facts(self) -> list[tuple[str, str]]:
        errors = (
            [("Covariance", f"{self._vcov.description}; t with {self._errors.df:,} df")]
            if self._all.errors
            else []
        )
        fit = [("Loss", readable(self.loss)), ("Pseudo R-squared", share(self.pseudo_r2) or "undefined")]
        return super()._facts() + errors + fit

    @property
    def _without_variance(self) -> tuple[np.ndarray, str]:
        no_density = (
            self._errors.breads.undetermined[self._k] & ~self._errors.designs[self._k].dropped
        ).any()
        reason = NO_DENSITY if no_density else super()._without_variance[1]
        return ~self._errors.designs[self._k].dropped, reason

    def _statistics(self) -> dict[str, Cell]:
        errors: dict[str, Cell] = {"Covariance": self._vcov.label} if self._all.errors else {}
        return super()._statistics() | errors | {"Pseudo R-squared": Figure(share(self.pseudo_r2))}
