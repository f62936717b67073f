"""What every unpenalised estimator gets from the contract: errors on arrays, clusters, groups and draws."""

import pickle

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from support import UNPENALIZED, close, regression, same_fit
from tobit import tobit

import jaxmetrics as jm
from jaxmetrics.core import ConvergenceWarning
from jaxmetrics.estimators.smooth.huber import Huber
from jaxmetrics.inference.resampling import Scheme
from jaxmetrics.models.linear import ols

LINE, CURVE = "y ~ a + b + c", "y ~ k + s * a + t * b + u * c + tanh(s * b) / 2"
START = dict.fromkeys("kstu", 0)


def log_cosh(fitted, y):
    return jnp.logaddexp(y - fitted, fitted - y)


# The models of `UNPENALIZED`, at the first level of those that have two.
MODELS = {
    "ols": lambda data, **o: jm.ols(LINE, data, **o),
    "gls": lambda data, **o: jm.gls(LINE, data, "v", **o),
    "nls": lambda data, **o: jm.nls(CURVE, data, START, **o),
    "quantreg": lambda data, **o: jm.quantreg(LINE, data, 0.31, **o),
    "poisson": lambda data, **o: jm.poisson("I(20 + y) ~ a + b + c", data, **o),
    "logit": lambda data, **o: jm.logit("I(0.5 + y / 40) ~ a + b + c", data, **o),
    "huber": lambda data, **o: jm.huber(LINE, data, **o),
    "expectile": lambda data, **o: jm.expectile(LINE, data, 0.2, **o),
    "minimize": lambda data, **o: jm.minimize(LINE, data, log_cosh, **o),
    "tobit": lambda data, **o: tobit(LINE, data, **o),
    "nonlinear loss": lambda data, **o: jm.minimize(CURVE, data, log_cosh, start=START, **o),
}
every_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
N = 240
FIRMS = np.arange(N) % 20


@pytest.fixture
def arrays(rng):
    return (*regression(rng, N), rng.uniform(0.5, 2, N))


@pytest.fixture
def data(arrays):
    X, y, w = arrays
    return pd.DataFrame(X[:, 1:], columns=list("abc")).assign(
        y=y, w=w, v=1 + X[:, 1] ** 2, firm=FIRMS, g=np.arange(N) // 70
    )


def kinds(name):
    return (
        ["nid", "ker", "iid"]
        if name == "quantreg"
        else ["HC1", "HAC", "HC0" if name in ("minimize", "tobit") else "iid"]
    )


@pytest.mark.parametrize("name", UNPENALIZED)
def test_errors_on_arrays_equal_those_from_a_formula(name, arrays, data):
    for options in [*({"vcov": kind} for kind in kinds(name)), {"cluster": FIRMS}]:
        solution, fit = UNPENALIZED[name](*arrays, **options), MODELS[name](data, weights="w", **options)
        chex.assert_equal_shape([solution.coef, solution.se])
        p = len(fit.coef)
        close(solution.vcov.reshape(-1, p, p)[0], fit.vcov, 1e-6, 1e-12)
        close(solution.se.reshape(-1, p)[0], fit.se, 1e-6)
    assert UNPENALIZED[name](*arrays).se is None


@pytest.mark.parametrize("name", UNPENALIZED)
def test_errors_hold_in_a_batch_and_under_jit_vmap_and_grad(name, arrays, rng, x64):
    X, y, w = arrays
    ys, move = y + rng.normal(size=(3, N)) / 4, rng.normal(size=X.shape)
    ys[2, 0] = np.nan
    for options in [
        *({"vcov": kind} for kind in kinds(name)[: 3 if name == "quantreg" else 1]),
        {"cluster": FIRMS},
    ]:

        def errors(y, t=0.0, options=options):
            return UNPENALIZED[name](X + t * move, y, w, **options).se

        expected = np.stack([errors(ys[0]), errors(ys[1])])
        mapped = jax.jit(jax.vmap(errors))(ys)
        close(mapped[:2], expected, 1e-6)
        assert np.isnan(mapped[2]).all()
    close(errors(ys[[0, 1, 0, 1]])[2:], expected, 1e-6)
    slope = jax.jit(jax.grad(lambda t: errors(y, t).sum()))(0.0)
    close(slope, (errors(y, 1e-7) - errors(y, -1e-7)).sum() / 2e-7, 1e-4, 1e-8)


@pytest.mark.parametrize("name", [name for name in MODELS if name not in ("quantreg", "huber")])
def test_influence_is_the_derivative_in_a_weight_and_clusters_add_it_up(name, data):
    fit, is_first = MODELS[name](data, vcov="HC0", cluster="firm"), np.arange(N) == 0
    up, down = (MODELS[name](data, weights=1 + step * is_first).coef for step in (1e-3, -1e-3))
    close(fit.influence().iloc[0], (up - down) / 2e-3, 1e-4, 1e-8)
    sums = fit.influence().groupby(FIRMS).sum()
    # Nonlinear least squares leaves the mean's own curvature out of the bread, as R does.
    close(fit.se, np.sqrt((sums**2).sum() * 20 / 19), 0.02 if name == "nls" else 1e-9)


@every_model
def test_groups_equal_a_loop(model, data):
    data.loc[3, "a"] = np.nan
    groups = model(data, by="g", weights="w")
    clustered = groups.with_vcov(cluster="firm")
    for label, rows in data.groupby("g"):
        fit = model(rows, weights="w")
        close([groups.coef.loc[label], groups.se.loc[label]], [fit.coef, fit.se], 1e-6)
        close(groups.pvalue.loc[label], fit.pvalue, 1e-4)
        close(clustered.se.loc[label], fit.with_vcov(cluster="firm").se, 1e-6)
        close(groups.predict(data).loc[fit.fitted.index], fit.fitted, 1e-6)
    same_fit(groups[3], fit, 1e-6)
    close(clustered.coef, groups.coef, 0)


@every_model
def test_a_draw_is_the_fit_to_the_rows_that_it_drew(model, data):
    draws = model(data).bootstrap(6, seed=3).draws
    counts = Scheme("pairs", np.ones(N), False).draw(np.random.default_rng([3, 4]))
    close(draws.iloc[4], model(data.loc[data.index.repeat(counts)]).coef, 1e-6)


@every_model
def test_groups_have_their_own_draws(model, data):
    groups = model(data[:140], by="g", cluster="firm")
    draws = groups.bootstrap(150)
    assert draws.se.shape == groups.se.shape
    close(draws.se.mean(axis=None), groups.se.mean(axis=None), 0.3)
    limits = draws.conf_int()
    assert ((limits.conf_low < groups.coef.stack()) & (groups.coef.stack() < limits.conf_high)).all()


@every_model
def test_tests_tables_and_pickles(model, data):
    fit = model(data)
    name = fit.coef.index[1]
    close(fit.test(f"{name} = 0").pvalue, fit.pvalue[name], 1e-6)
    close(fit.delta(lambda b: 2 * b[name]).se, 2 * fit.se[name])
    assert name in jm.table(fit, model(data, cluster="firm")).to_latex()
    opened = pickle.loads(pickle.dumps(fit))
    close(opened.slopes(), fit.slopes())
    assert str(opened) == str(fit)


def test_a_draw_that_loses_a_dummy_lacks_only_its_coefficient(data):
    fit = jm.poisson("I(20 + y) ~ a + rare", data.assign(rare=data.index < 2))
    missing = fit.bootstrap(60).missing
    assert missing["rare"] > 0 == missing["a"] == missing["Intercept"]


def test_another_covariance_for_groups_searches_for_nothing(data, monkeypatch):
    batches = [MODELS[name](data, by="g") for name in ("huber", "gls")]
    jax.clear_caches()
    monkeypatch.setattr(Huber, "search", None)
    monkeypatch.setattr("jaxmetrics.models.linear.gls.solve_known", None)
    assert all(groups.with_vcov("HC3").se.notna().all(axis=None) for groups in batches)


@pytest.mark.parametrize("bug", [ValueError, KeyError, np.linalg.LinAlgError])
def test_a_bug_is_not_reported_as_a_failed_group(bug, data, monkeypatch):
    def broken(*arguments):
        raise bug("broken")

    with pytest.warns(ConvergenceWarning, match="more coefficients"):
        jm.ols(LINE, data[:72], by="g")
    monkeypatch.setattr(ols._LeastSquares, "check", broken)
    with pytest.raises(bug, match="broken"):
        jm.ols(LINE, data[:72], by="g")


def test_cluster_labels_that_float32_would_merge_give_no_errors(arrays):
    errors = jax.jit(lambda labels: jm.core.ols(*arrays[:2], cluster=labels).se)
    assert np.isfinite(errors(FIRMS + 1e6)).all()
    assert np.isnan(errors(FIRMS + 9e7)).all()
