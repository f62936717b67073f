"""scikit-learn regressors. They need the `sklearn` extra."""

from typing import Any, Self

import numpy as np

from jaxmetrics import core
from jaxmetrics.models.nonlinear.neural_net import neural_net
from jaxmetrics.runtime.faults import InputError

try:
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "jaxmetrics.sklearn needs the sklearn extra: pip install scikit-learn"
    ) from error

__all__ = ["ElasticNet", "Lasso", "NeuralNet", "QuantileRegressor", "Ridge"]

_LEAST_ROWS, _COLUMN_STEP, _SMALL = 256, 16, 2**15


class _Linear(RegressorMixin, BaseEstimator):
    def _solve(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[Any, Any]:
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        weights = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, float)
        if weights.shape != y.shape:
            raise InputError(f"sample_weight must have shape {y.shape}; got {weights.shape}")
        # A search over folds and feature sets meets many small shapes. Zeros give them one compilation.
        n, p = X.shape
        rows, columns = max(_LEAST_ROWS, n), p + (-p % _COLUMN_STEP if X.size < _SMALL else 0)
        if (rows, columns) != (n, p):
            table = np.zeros((rows, columns + 2))
            table[:n, :p], table[:n, -2], table[:n, -1] = X, y, weights
            X, y, weights = table[:, :-2], table[:, -2], table[:, -1]
        intercept, coef = self._solve(X, y, weights)
        self.intercept_, self.coef_ = float(intercept), coef[:p]
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, dtype=np.float64, reset=False) @ self.coef_ + self.intercept_


class _Penalized(_Linear):
    def __init__(self, lam: float = 0.1, *, fit_intercept: bool = True, standardize: bool = True) -> None:
        self.lam, self.fit_intercept, self.standardize = lam, fit_intercept, standardize

    def _call(self, function: Any, *arguments: Any, weights: np.ndarray) -> tuple[Any, Any]:
        solution = function(
            *arguments, weights=weights, intercept=self.fit_intercept, standardize=self.standardize
        )
        return solution.intercept, solution.coef


class Ridge(_Penalized):
    """`core.ridge`."""

    def _solve(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[Any, Any]:
        return self._call(core.ridge, X, y, float(self.lam), weights=weights)


class Lasso(_Penalized):
    """`core.lasso`."""

    def _solve(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[Any, Any]:
        return self._call(core.lasso, X, y, float(self.lam), weights=weights)


class ElasticNet(_Penalized):
    """`core.elastic_net`."""

    def __init__(
        self, lam: float = 0.1, l1_ratio: float = 0.5, *, fit_intercept: bool = True, standardize: bool = True
    ) -> None:
        super().__init__(lam, fit_intercept=fit_intercept, standardize=standardize)
        self.l1_ratio = l1_ratio

    def _solve(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[Any, Any]:
        return self._call(core.elastic_net, X, y, float(self.lam), self.l1_ratio, weights=weights)


class QuantileRegressor(_Linear):
    """`core.quantreg`."""

    def __init__(self, tau: float = 0.5, *, fit_intercept: bool = True) -> None:
        self.tau, self.fit_intercept = tau, fit_intercept

    def _solve(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[Any, Any]:
        design = np.column_stack([np.full(len(y), float(self.fit_intercept)), X])
        coef = core.quantreg(design, y, float(self.tau), weights=weights).coef
        return coef[0], coef[1:]


class NeuralNet(RegressorMixin, BaseEstimator):
    """`jaxmetrics.neural_net` on all the columns. `fit_` is its result."""

    def __init__(
        self,
        hidden: Any = 8,
        *,
        activation: Any = "tanh",
        weight_decay: float | None = None,
        holdout: float = 0.2,
        seeds: int = 1,
        optimizer: Any = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.hidden, self.activation, self.weight_decay, self.holdout = (
            hidden,
            activation,
            weight_decay,
            holdout,
        )
        self.seeds, self.optimizer, self.random_state = seeds, optimizer, random_state

    @staticmethod
    def _named(X: np.ndarray) -> dict[str, np.ndarray]:
        return {f"x{k}": column for k, column in enumerate(X.T)}

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True, ensure_min_samples=2)
        options = self.get_params(deep=False)
        state = options.pop("random_state")
        seed = state if isinstance(state, int | np.integer) else check_random_state(state).randint(2**30)
        self.fit_ = neural_net("y ~ .", self._named(X) | {"y": y}, seed=int(seed), **options)
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float64, reset=False)
        return self.fit_.predict(self._named(X)).to_numpy(copy=True)
