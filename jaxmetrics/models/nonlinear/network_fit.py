"""A trained network."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from jaxmetrics.core import Status
from jaxmetrics.models.fits.fit import Fit
from jaxmetrics.models.nonlinear.mean import NonlinearMean
from jaxmetrics.report.figures import Figure, readable, share
from jaxmetrics.report.table import Cell


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class NetworkFit(Fit):
    """A `Fit` for prediction. `converged` says that training ended by its own rule, within `max_steps`.

    Attributes:
        loss: The weighted mean squared error on the training rows.
        holdout_mse: The same on the held-out rows. They chose the step and the seed, so it flatters a little.
        iterations: The steps or epochs of the run that was kept.
    """

    _mean: NonlinearMean
    loss: float
    holdout_mse: float
    iterations: int
    _held_out: np.ndarray
    _runs: pd.DataFrame
    _description: tuple[tuple[str, str], ...]

    _without_errors = (
        "a network's weights are not identified, so it has no standard errors, tests or intervals"
    )

    @property
    def params(self) -> Any:
        """The weights, which act on the standardised inputs and outcome."""
        return self._mean.function.parameters.unflatten(self._coef.copy())

    @property
    def held_out(self) -> pd.Series:
        return pd.Series(self._held_out, self._problem.sample.index, name="held_out", copy=True)

    @property
    def runs(self) -> pd.DataFrame:
        """Each seed's `loss`, `holdout_mse` and `iterations`."""
        return self._runs.copy()

    @property
    def holdout_r2(self) -> float:
        y, weights = self._problem.y[self._held_out], self._problem.sample.weights[self._held_out]
        if len(y) < 2 or not np.ptp(y):
            return np.nan
        return float(
            1 - self.holdout_mse / np.average((y - np.average(y, weights=weights)) ** 2, weights=weights)
        )

    @property
    def _failure(self) -> tuple[Status, str]:
        return (
            Status.MAX_ITERATIONS,
            "Training did not converge: it ran out of steps, or its error was not finite.",
        )

    def _method(self) -> str:
        return "Network"

    def _facts(self) -> list[tuple[str, str]]:
        facts = [*super()._facts(), *self._description, ("Training MSE", readable(self.loss))]
        if self._held_out.any():
            rows = f"{self._held_out.sum():,} rows, R-squared {share(self.holdout_r2) or 'undefined'}"
            facts.append(("Held-out MSE", f"{readable(self.holdout_mse)} ({rows})"))
        return facts

    def _statistics(self) -> dict[str, Cell]:
        return super()._statistics() | {"Held-out MSE": Figure(readable(self.holdout_mse))}

    def _shown(self, level: float = 0.95) -> pd.DataFrame:
        """Average marginal effects take the place of the weights."""
        effects = self.slopes().estimate
        return pd.DataFrame(self._inference(effects.to_numpy(), None, level), effects.index)

    def _notes(self) -> list[str]:
        return ["The estimates are average marginal effects.", *super()._notes()]
