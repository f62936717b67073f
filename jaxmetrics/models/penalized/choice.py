"""Every step that is estimated on the way to a penalised fit, so that a fold or a draw can repeat them."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxmetrics import core
from jaxmetrics.core.cross_validate import LEAVE_ONE_OUT
from jaxmetrics.estimators.ols import regress
from jaxmetrics.models.penalized.penalization import Penalization
from jaxmetrics.runtime.faults import InputError

_WIDEST_FACTOR_RATIO = 1e8


class Chosen(NamedTuple):
    coef: np.ndarray
    """With the intercept, if there is one."""
    converged: bool
    lam: float
    l1_ratio: float
    loss: float
    penalization: Penalization
    grid: np.ndarray
    path: core.Solution
    validation: core.CrossValidation | None


@dataclasses.dataclass(frozen=True)
class Choice:
    """`select` is `None` for a penalty that is given. `folds` is for `"min"` and `"1se"`."""

    problem: Penalization
    counts: np.ndarray
    are_stand_ins: bool
    lam: Any
    ratios: np.ndarray
    select: str | None
    folds: Any
    seed: int
    ordered: bool
    adaptive: float
    refit: bool

    def _adapted(self, weights: np.ndarray) -> np.ndarray:
        """Each factor over a power of the coefficient from OLS, or from ridge if the rows are few."""
        if not self.adaptive > 0:
            raise InputError(f"adaptive must be True or a positive power; got {self.adaptive}")
        problem = dataclasses.replace(self.problem, weights=weights)
        if self.are_stand_ins or np.count_nonzero(weights) > 2 * problem.X.shape[1]:
            first = problem.solve(0.0, 0, penalty_factor=None, standardize=True).coef
        else:
            pilot = core.cross_validate(
                problem.X, problem.y, l1_ratio=0, folds=LEAVE_ONE_OUT, **problem.options
            )
            first = pilot.path.coef[pilot.mse.argmin()]
        sizes = np.abs(first * problem.scales) ** self.adaptive
        given = 1 if problem.penalty_factor is None else problem.penalty_factor
        return given / np.maximum(sizes, (sizes.max() or 1) / _WIDEST_FACTOR_RATIO)

    def _by_criterion(self, problem: Penalization, nobs: float) -> tuple[Any, ...]:
        """Near interpolation the criteria fall without limit, so `df` may be half the rows at most."""
        found = []
        for ratio in self.ratios:
            grid = (
                core.penalty_grid(problem.X, problem.y, ratio, **problem.options)
                if self.lam is None
                else np.atleast_1d(self.lam) * 1.0
            )
            path = problem.solve(grid, ratio)
            table = problem.criteria(path, grid, ratio, nobs)
            values = table[self.select].where((table.df <= nobs / 2) | (table.df == table.df.min()), np.inf)
            found.append((values.min(), values.idxmin(), ratio, grid, path))
        return min(found, key=lambda candidate: candidate[0])[1:]

    def _validate(self, problem: Penalization) -> core.CrossValidation:
        options: dict[str, Any] = problem.options | (
            {"penalty_factor": self._adapted} if self.adaptive else {}
        )
        return core.cross_validate(
            problem.X,
            problem.y,
            self.lam,
            l1_ratio=self.ratios,
            folds=self.folds,
            seed=self.seed,
            ordered=self.ordered,
            **options,
        )

    def make(self, multipliers: np.ndarray | float = 1.0) -> Chosen:
        weights, validation = self.problem.weights * multipliers, None
        factor = self._adapted(weights) if self.adaptive else self.problem.penalty_factor
        problem = dataclasses.replace(self.problem, weights=weights, penalty_factor=factor)
        if self.select is None:
            grid, ratio = np.ravel(self.lam) * 1.0, self.ratios[0]
            lam, path = grid[0], problem.solve(grid, ratio)
        elif self.folds is None:
            lam, ratio, grid, path = self._by_criterion(problem, np.sum(self.counts * multipliers))
        else:
            validation = self._validate(problem)
            ratio, path = validation.l1_ratio, validation.path
            grid = validation.lam[self.ratios == ratio][0]
            lam = validation.best if self.select == "min" else validation.one_se

        one, first = jax.tree.map(lambda leaf: leaf[np.argmax(grid == lam)], path), problem.intercept
        coef = np.append(one.intercept, one.coef)[1 - first :]
        if self.refit:
            kept = (coef != 0) | (np.arange(len(coef)) < first)
            if kept.sum() > len(weights):
                raise InputError(
                    f"an OLS refit needs no more terms ({kept.sum()}) than rows ({len(weights)})"
                )
            X = np.column_stack([np.ones((len(weights), int(first))), problem.X[:, kept[first:]]])
            coef[kept] = regress(X, problem.y, weights)[0].coef
        converged = bool(path.converged.all() if validation is None else validation.converged)
        return Chosen(
            coef, converged, float(lam), float(ratio), float(one.loss), problem, grid, path, validation
        )

    def redraw(self, multipliers: np.ndarray) -> np.ndarray | None:
        chosen = self.make(multipliers)
        return chosen.coef if chosen.converged else None
