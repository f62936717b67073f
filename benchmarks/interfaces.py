"""Time every public function through each interface, on small and large untidy data, beside a Python peer.

The main benchmark and the tests check the answers. This one looks for any call that is slower than its peer.
"""

import argparse
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import statsmodels.api as sm
import statsmodels.formula.api as smf
from formulaic import model_matrix
from scipy.optimize import least_squares
from sklearn import linear_model as sk
from sklearn.neural_network import MLPRegressor

import jaxmetrics as jm
from benchmarks import datasets
from benchmarks.contenders import formula_and_frame
from benchmarks.measure import best_time, print_cells
from jaxmetrics import core, inference, sklearn
from jaxmetrics.models.formulas.frames import Frame
from jaxmetrics.models.samples.problem import linear_problem
from jaxmetrics.models.samples.vcov import VcovOptions

SIZES = {"small": (730, 7), "large": (83_000, 27)}
_DRAWS = 20


def _gradient(fit, X, y):
    """Of the first coefficient, in the outcome."""
    function = jax.jit(jax.grad(lambda y, X: fit(X, y).coef.ravel()[0]))

    def call():
        with jax.enable_x64(True):
            return function(y, X).block_until_ready()

    return call


def cases(X, y):
    """By name: our calls for each interface, and the peer's. A peer for formulas may follow it."""
    n, Z = len(y), np.ascontiguousarray(X[:, 1:])
    rng, scaled = np.random.default_rng(0), (Z - Z.mean(0)) / Z.std(0)
    variances, lam, taus = 1 + X[:, 2], 0.02 * y.std(), [0.25, 0.5, 0.75]
    saturation = 3 * X[:, 2] / (0.7 + X[:, 2]) + rng.normal(size=n) / 5
    formula, frame = formula_and_frame(X, y, v=variances, s=saturation, t=np.arange(n), g=np.arange(n) % 20)
    curved = f"{formula} + I(x1**2)"
    ours, theirs = jm.ols(curved, frame), smf.ols(curved, frame).fit()
    margins = sm.GLM.from_formula(curved, frame).fit()

    def mean(b, x):
        return b[0] * x / (b[1] + x)

    def resample():
        return [np.linalg.lstsq(X[rows], y[rows]) for rows in rng.integers(n, size=(_DRAWS, n))]

    def penalized(name, wrapper, *more):
        return {
            "arrays": lambda: getattr(core, name)(Z, y, lam, *more),
            "formula": lambda: getattr(jm, name)(formula, frame, lam, *more),
            "scikit-learn": lambda: wrapper(lam, *more).fit(Z, y),
        }

    def standardized(peer):
        def fit(Z, y):
            return peer.fit((Z - Z.mean(0)) / Z.std(0), np.ravel(y))

        return lambda: fit(Z, y), lambda: fit(
            *reversed([*model_matrix(f"{formula} - 1", frame, output="numpy")])
        )

    tight = {"tol": 1e-8, "max_iter": 10**5, "precompute": True}
    return {
        "ols": (
            {"arrays": lambda: core.ols(X, y), "formula": lambda: jm.ols(formula, frame)},
            lambda: np.linalg.lstsq(X, y),
            lambda: smf.ols(formula, frame).fit().bse,
        ),
        "covariance, HC3": (
            {"arrays": lambda: inference.covariance(X, y, "HC3")},
            lambda: sm.OLS(y, X).fit(cov_type="HC3").bse,
        ),
        "gls": (
            {"arrays": lambda: core.gls(X, y, variances), "formula": lambda: jm.gls(formula, frame, "v")},
            lambda: sm.WLS(y, X, 1 / variances).fit().params,
            lambda: smf.wls(formula, frame, weights=1 / variances).fit().bse,
        ),
        "fgls, AR(1)": (
            {
                "arrays": lambda: core.fgls(X, y, jm.AR(1)),
                "formula": lambda: jm.fgls(formula, frame, jm.AR(1, time="t")),
            },
            lambda: sm.GLSAR(y, X, 1).iterative_fit(100, rtol=1e-8),
            lambda: smf.glsar(formula, frame, rho=1).iterative_fit(100, rtol=1e-8),
        ),
        "nls": (
            {
                "arrays": lambda: core.nls(mean, np.ones(2), X[:, 2], saturation),
                "formula": lambda: jm.nls("s ~ a * x2 / (b + x2)", frame, {"a": 1, "b": 1}),
            },
            lambda: least_squares(lambda b: mean(b, X[:, 2]) - saturation, np.ones(2)),
        ),
        "ridge": (penalized("ridge", sklearn.Ridge), *standardized(sk.Ridge(n * lam))),
        "lasso": (penalized("lasso", sklearn.Lasso), *standardized(sk.Lasso(lam, **tight))),
        "elastic_net": (
            penalized("elastic_net", sklearn.ElasticNet, 0.5),
            *standardized(sk.ElasticNet(lam, **tight)),
        ),
        "cross_validate": (
            {"arrays": lambda: core.cross_validate(Z, y), "formula": lambda: jm.lasso(formula, frame)},
            *standardized(sk.LassoCV(cv=10)),
        ),
        "quantreg": (
            {
                "arrays": lambda: core.quantreg(X, y, 0.5),
                "formula": lambda: jm.quantreg(formula, frame).se,
                "scikit-learn": lambda: sklearn.QuantileRegressor().fit(Z, y),
            },
            lambda: sm.QuantReg(y, X).fit(),
        ),
        "neural_net": (
            {
                "formula": lambda: jm.neural_net(formula, frame, progress=False),
                "scikit-learn": lambda: sklearn.NeuralNet().fit(Z, y),
            },
            lambda: MLPRegressor(
                hidden_layer_sizes=8, activation="tanh", early_stopping=True, random_state=0
            ).fit(scaled, y / y.std()),
        ),
        "ols by group": (
            {"formula": lambda: jm.ols(formula, frame, by="g").se},
            lambda: [smf.ols(formula, rows).fit().bse for _, rows in frame.groupby("g")],
        ),
        "summary": ({"formula": lambda: str(ours.summary())}, lambda: str(theirs.summary())),
        "predict": ({"formula": lambda: ours.predict(frame)}, lambda: theirs.predict(frame)),
        "slopes": ({"formula": ours.slopes}, lambda: margins.get_margeff()),
        f"bootstrap, {_DRAWS} draws": ({"formula": lambda: ours.bootstrap(_DRAWS).se}, resample),
        "design and covariance": (
            {
                "formula": lambda: (
                    linear_problem(formula, Frame(frame), None, None, VcovOptions()),
                    ours.with_vcov(),
                )
            },
            None,
        ),
        **{
            f"gradient of {name}": ({"arrays": _gradient(fit, X, y)}, None)
            for name, fit in {
                "ols": core.ols,
                "gls": lambda X, y: core.gls(X, y, variances),
                "nls": lambda X, y: core.nls(
                    mean, jnp.ones(2), X[:, 2], saturation + (y - jax.lax.stop_gradient(y))
                ),
                "ridge": lambda X, y: core.ridge(X[:, 1:], y, lam),
                "lasso": lambda X, y: core.lasso(X[:, 1:], y, lam),
                "quantreg": lambda X, y: core.quantreg(X, y, taus),
            }.items()
        },
    }


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.interfaces", description=__doc__)
    parser.add_argument("names", nargs="*", help="beginnings of the calls' names (default: all)")
    parser.add_argument("--seed", type=int, default=2027)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    sized = [cases(**datasets.untidy(np.random.default_rng(args.seed), *shape)) for shape in SIZES.values()]
    headings = [f"{what}, {n:,} x {p}" for n, p in SIZES.values() for what in ("ms", "ratio")]
    print_cells(["call", "interface", *headings], heading=True)
    for name in (name for name in sized[0] if name.startswith(tuple(args.names) or "")):
        cells = {interface: [] for interface in sized[0][name][0]}
        for (calls, *peers), repeats in zip((own[name] for own in sized), (10, 2), strict=True):
            times = [peer and best_time(peer, repeats // 2)[2] for peer in peers]
            for interface, call in calls.items():
                ours, peer = best_time(call, repeats)[2], times[-1 if interface == "formula" else 0]
                cells[interface] += [f"{1e3 * ours:.3g}", f"{peer / ours:.1f}x" if peer else ""]
        for interface, own in cells.items():
            print_cells([name, interface, *own])


if __name__ == "__main__":
    sys.exit(main())
