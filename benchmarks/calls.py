"""Every public call on one data set, through each interface, with the Python peer that does the same."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import statsmodels.api as sm
import statsmodels.formula.api as smf
from formulaic import model_matrix
from scipy.optimize import least_squares
from sklearn import linear_model as sk
from sklearn.neural_network import MLPRegressor
from statsmodels.iolib.summary2 import summary_col
from statsmodels.stats import diagnostic
from statsmodels.stats.outliers_influence import variance_inflation_factor

import jaxmetrics as jm
from benchmarks.contenders import formula_and_frame
from jaxmetrics import core, inference, losses, sklearn
from jaxmetrics.data.formulas.frames import Frame
from jaxmetrics.data.problem import linear_problem
from jaxmetrics.data.vcov import VcovOptions

_DRAWS = _STARTS = 20
_MOST_ROWS_FOR_HIGHS = 10_000


class Call(NamedTuple):
    name: str
    interface: str
    ours: Callable
    peer: Callable | None = None
    parts: tuple[Callable, ...] = ()
    """For a formula: the call on arrays, and the building of the design and of the covariance."""


def _michaelis_menten(b, x):
    return b[0] * x / (b[1] + x)


def _network(params, Z):
    return jnp.tanh(Z @ params["d"] + params["c"]) @ params["g"]


class Calls:
    def __init__(self, X, y):
        n, rng = len(y), np.random.default_rng(0)
        self.X, self.Z, self.y, self.rng = X, np.ascontiguousarray(X[:, 1:]), y, rng
        self.variances, self.lam = 1 + X[:, 2], 0.02 * y.std()
        self.saturation = _michaelis_menten([3, 0.7], X[:, 2]) + rng.normal(size=n) / 5
        others = {"v": self.variances, "s": self.saturation, "t": np.arange(n), "g": np.arange(n) % 20}
        self.formula, self.frame = formula_and_frame(X, y, **others)

    def __iter__(self):
        for family in (self._linear, self._nonlinear, self._penalized, self._quantile, self._methods):
            yield from family()
        yield from self._gradients()

    def _both(self, name, arrays, fit, peer, formula_peer=None, formula=None):
        """`fit` is the call with a formula."""
        fitted, formula = fit(), formula or self.formula
        parts = [arrays, lambda: linear_problem(formula, Frame(self.frame), None, None, VcovOptions())]
        has_errors = hasattr(fitted, "with_vcov")
        parts += [lambda: fitted.with_vcov().se] * has_errors
        yield Call(name, "arrays", arrays, peer)
        yield Call(
            name, "formula", (lambda: fit().se) if has_errors else fit, formula_peer or peer, tuple(parts)
        )

    def _linear(self):
        X, y, formula, frame, variances = self.X, self.y, self.formula, self.frame, self.variances
        yield from self._both(
            "ols",
            lambda: core.ols(X, y),
            lambda: jm.ols(formula, frame),
            lambda: np.linalg.lstsq(X, y),
            lambda: smf.ols(formula, frame).fit().bse,
        )
        yield Call(
            "ols by group",
            "formula",
            lambda: jm.ols(formula, frame, by="g").se,
            lambda: [smf.ols(formula, rows).fit().bse for _, rows in frame.groupby("g")],
        )
        yield Call(
            "covariance, HC3",
            "arrays",
            lambda: inference.covariance(X, y, "HC3"),
            lambda: sm.OLS(y, X).fit(cov_type="HC3").bse,
        )
        yield Call("ols_covariance", "arrays", lambda: inference.ols_covariance(X, variances))
        yield from self._both(
            "gls",
            lambda: core.gls(X, y, variances),
            lambda: jm.gls(formula, frame, "v"),
            lambda: sm.WLS(y, X, 1 / variances).fit().params,
            lambda: smf.wls(formula, frame, weights=1 / variances).fit().bse,
        )
        yield from self._both(
            "fgls, AR(1)",
            lambda: core.fgls(X, y, jm.AR(1)),
            lambda: jm.fgls(formula, frame, jm.AR(1, time="t")),
            lambda: sm.GLSAR(y, X, 1).iterative_fit(100, rtol=1e-8),
            lambda: smf.glsar(formula, frame, rho=1).iterative_fit(100, rtol=1e-8),
        )
        yield Call("double_selection", "formula", lambda: jm.double_selection(formula, frame, "x1").se)

    def _nonlinear(self):
        x, s, Z, y = self.X[:, 2], self.saturation, self.Z, self.y
        starts, scaled = self.rng.uniform(0.2, 5, (_STARTS, 2)), (Z - Z.mean(0)) / Z.std(0)
        shapes = {"d": (Z.shape[1], 8), "c": 8, "g": 8}
        weights = {name: self.rng.normal(size=shape) / 4 for name, shape in shapes.items()}

        def scipy_fit(start=(1, 1)):
            return least_squares(lambda b: _michaelis_menten(b, x) - s, start)

        def mlp():
            options = {"activation": "tanh", "early_stopping": True, "random_state": 0}
            return MLPRegressor(hidden_layer_sizes=8, **options).fit(scaled, y / y.std())

        yield from self._both(
            "nls",
            lambda: core.nls(_michaelis_menten, np.ones(2), x, s),
            lambda: jm.nls("s ~ a * x2 / (b + x2)", self.frame, {"a": 1, "b": 1}),
            scipy_fit,
            formula="s ~ x2",
        )
        yield Call(
            f"nls_multistart, {_STARTS} starts",
            "arrays",
            lambda: core.nls_multistart(_michaelis_menten, starts, x, s),
            lambda: list(map(scipy_fit, starts)),
        )
        yield Call(
            "train",
            "arrays",
            lambda: core.train(_network, [weights], scaled, y / y.std(), progress=False),
            mlp,
        )
        yield Call(
            "neural_net", "formula", lambda: jm.neural_net(self.formula, self.frame, progress=False), mlp
        )
        yield Call("neural_net", "scikit-learn", lambda: sklearn.NeuralNet().fit(Z, y), mlp)

    def _standardized(self, peer):
        """scikit-learn on arrays, and after formulaic."""

        def fit(y, Z):
            return peer.fit((Z - Z.mean(0)) / Z.std(0), np.ravel(y))

        return lambda: fit(self.y, self.Z), lambda: fit(
            *model_matrix(f"{self.formula} - 1", self.frame, output="numpy")
        )

    def _one_penalty(self, name, wrapper, peer, *penalty):
        peers = self._standardized(peer)
        yield from self._both(
            name,
            lambda: getattr(core, name)(self.Z, self.y, *penalty),
            lambda: getattr(jm, name)(self.formula, self.frame, *penalty),
            *peers,
        )
        yield Call(name, "scikit-learn", lambda: wrapper(*penalty).fit(self.Z, self.y), peers[0])

    def _penalized(self):
        Z, y, lam, tight = self.Z, self.y, self.lam, {"tol": 1e-8, "max_iter": 10**5, "precompute": True}
        yield from self._one_penalty("ridge", sklearn.Ridge, sk.Ridge(len(y) * lam), lam)
        yield from self._one_penalty("lasso", sklearn.Lasso, sk.Lasso(lam, **tight), lam)
        yield from self._one_penalty("elastic_net", sklearn.ElasticNet, sk.ElasticNet(lam, **tight), lam, 0.5)
        yield from self._both(
            "cross_validate",
            lambda: core.cross_validate(Z, y),
            lambda: jm.lasso(self.formula, self.frame),
            *self._standardized(sk.LassoCV(cv=10)),
        )
        yield Call("penalty_grid", "arrays", lambda: core.penalty_grid(Z, y))

    def _quantile(self):
        X, Z, y = self.X, self.Z, self.y

        def peer():
            return sm.QuantReg(y, X).fit()

        # The default errors need a fit on either side.
        yield from self._both(
            "quantreg",
            lambda: core.quantreg(X, y, [0.47, 0.5, 0.53]),
            lambda: jm.quantreg(self.formula, self.frame),
            peer,
        )
        yield Call("quantreg", "scikit-learn", lambda: sklearn.QuantileRegressor().fit(Z, y), peer)
        highs = (
            self._standardized(sk.QuantileRegressor(alpha=0.01))[0]
            if len(y) <= _MOST_ROWS_FOR_HIGHS
            else None
        )
        yield Call("quantreg_lasso", "arrays", lambda: core.quantreg_lasso(Z, y, 0.5, 0.01), highs)
        yield Call("losses.check", "arrays", lambda: losses.check(X[0], X, y, 0.5))

    def _methods(self):
        X, y, frame, curved = self.X, self.y, self.frame, f"{self.formula} + I(x1**2)"
        ours, theirs = jm.ols(curved, frame), smf.ols(curved, frame).fit()
        margins, design = sm.GLM.from_formula(curved, frame).fit(), theirs.model.exog

        def resample():
            return [
                np.linalg.lstsq(X[rows], y[rows]) for rows in self.rng.integers(len(y), size=(_DRAWS, len(y)))
            ]

        pairs = {
            "summary": (lambda: str(ours.summary()), lambda: str(theirs.summary())),
            "table": (lambda: str(jm.table(ours, ours)), lambda: str(summary_col([theirs, theirs]))),
            "predict": (lambda: ours.predict(frame), lambda: theirs.predict(frame)),
            "slopes": (ours.slopes, margins.get_margeff),
            f"bootstrap, {_DRAWS} draws": (lambda: ours.bootstrap(_DRAWS).se, resample),
            "with_vcov, clustered": (
                lambda: ours.with_vcov(cluster="g").se,
                lambda: theirs.get_robustcov_results("cluster", groups=frame.g).bse,
            ),
            "test": (lambda: ours.test("x1 = 0, x2 = 0"), lambda: theirs.f_test("x1 = 0, x2 = 0")),
            "delta": (lambda: ours.delta(lambda b: b["x1"] / b["x2"]), None),
            "influence": (ours.influence, None),
            "vif": (
                ours.vif,
                lambda: [variance_inflation_factor(design, k) for k in range(1, design.shape[1])],
            ),
            "breusch_pagan": (ours.breusch_pagan, lambda: diagnostic.het_breuschpagan(theirs.resid, design)),
            "breusch_godfrey": (ours.breusch_godfrey, lambda: diagnostic.acorr_breusch_godfrey(theirs, 1)),
            "reset": (ours.reset, lambda: diagnostic.linear_reset(theirs)),
        }
        return (Call(name, "formula", *pair) for name, pair in pairs.items())

    def _gradients(self):
        """Of the first coefficient, or of the held-out error, in the outcome."""
        lam = self.lam
        fits = {
            "ols": lambda X, y: core.ols(X, y).coef,
            "gls": lambda X, y: core.gls(X, y, self.variances).coef,
            "fgls": lambda X, y: core.fgls(X, y, jm.AR(1)).coef,
            "nls": lambda X, y: (
                core.nls(_michaelis_menten, jnp.ones(2), X[:, 2], self.saturation + (y - self.y)).coef
            ),
            "ridge": lambda X, y: core.ridge(X[:, 1:], y, lam).coef,
            "lasso": lambda X, y: core.lasso(X[:, 1:], y, lam).coef,
            "elastic_net": lambda X, y: core.elastic_net(X[:, 1:], y, lam, 0.5).coef,
            "cross_validate": lambda X, y: core.cross_validate(X[:, 1:], y, [lam], folds=5).mse,
            "quantreg": lambda X, y: core.quantreg(X, y, [0.25, 0.5, 0.75]).coef,
        }
        for name, fit in fits.items():
            gradient = jax.jit(jax.grad(lambda y, X, fit=fit: fit(X, y).ravel()[0]))
            yield Call(
                f"gradient of {name}",
                "arrays",
                jax.enable_x64(True)(lambda gradient=gradient: gradient(self.y, self.X).block_until_ready()),
            )
