"""An error that would come from a failed fit, or from rounding, is NaN with its reason in every output."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import close

import jaxmetrics as jm
from jaxmetrics import core, inference
from jaxmetrics.solvers import least_squares


@pytest.fixture
def data(rng):
    x, z, u = rng.normal(size=(3, 80))
    k = np.arange(80)
    return pd.DataFrame({"x": x, "z": z, "y": np.exp(x / 2) + u / 4, "g": k % 2, "firm": k // 8, "t": k})


def flat(output):
    return " ".join(str(output).split())


def has_no_errors(fit, reason, terms=slice(None)):
    for values in (fit.se, fit.tvalue, fit.pvalue, fit.conf_int(), fit.vcov):
        assert values.loc[terms].isna().all(axis=None)
    assert fit.reasons.loc[terms].str.contains(reason).all()
    assert fit.tidy().set_index("term").reason.loc[terms].str.contains(reason).all()
    assert reason in flat(fit.summary())
    table = jm.table(fit, terms=list(fit.se.loc[terms].index))
    assert reason in flat(table)
    assert "*" not in table.to_text().partition("Standard errors")[0]


EXACT = {
    "iid": lambda f, d: jm.ols(f, d),
    "weighted": lambda f, d: jm.ols(f, d, weights=np.exp(5 * d.z)),
    "HC3": lambda f, d: jm.ols(f, d, vcov="HC3"),
    "HAC": lambda f, d: jm.ols(f, d, vcov="HAC"),
    "cluster": lambda f, d: jm.ols(f, d, cluster="firm"),
    "stream": lambda f, d: jm.ols(f, pl.from_pandas(d).lazy()),
    "clustered stream": lambda f, d: jm.ols(f, pl.from_pandas(d).lazy(), cluster="firm"),
    "gls": lambda f, d: jm.gls(f, d, jm.AR(1, rho=0.9999)),
    "fgls": lambda f, d: jm.fgls(f, d, jm.Heteroskedastic(group="g")),
    "nls": lambda f, d: jm.nls("y ~ a + b * x + c * z", d, {"a": 1, "b": 1, "c": 1}),
    "double selection": lambda f, d: jm.double_selection(f, d, ["x", "z"]),
}


@pytest.mark.parametrize("model", EXACT.values(), ids=EXACT)
@pytest.mark.parametrize("outcome", ["2.8 + 0 * x", "1e6 + x / 3", "1e-9 * (x - z / 7)"])
def test_an_exact_fit(data, model, outcome):
    fit = model("y ~ x + z" if "z" in outcome else "y ~ z + x", data.assign(y=data.eval(outcome)))
    if type(fit).__name__ == "NonlinearFit":
        has_no_errors(fit, "the fit is exact")
        return
    has_no_errors(fit, "the fit is exact", ["x", "z"])
    assert np.isnan(fit.test("z = 1").pvalue)


def test_nothing_else_is_drawn_from_an_exact_fit(data):
    fit = jm.ols("y ~ x + z", data.assign(y=0.1 + data.x / 3))
    assert np.isnan(
        [fit.f_test.pvalue, fit.reset().pvalue, fit.delta(lambda b: b["z"] ** 3 + b["x"]).se]
    ).all()
    assert np.isnan(fit.compare(jm.ols("y ~ x", data.assign(y=0.1 + data.x / 3))).pvalue)
    assert fit.slopes().se.isna().all()
    assert fit.predict(data, "confidence").se.isna().all()
    assert fit.bootstrap(20).se.isna().all()
    assert "the fit is exact" in repr(fit.bootstrap(20))
    for test in (fit.white, fit.breusch_pagan, fit.breusch_godfrey, fit.durbin_watson):
        with pytest.raises(ValueError, match="the fit is exact"):
            test()


def test_small_residuals_that_are_real_keep_their_errors(data):
    """A clock's drift: seconds since 1970, read to a tenth of a millisecond."""
    close(jm.ols("I(1.7e9 + 1e-3 * y) ~ x", data).se, 1e-3 * jm.ols("y ~ x", data).se, 1e-3)


@pytest.mark.parametrize("level", [0, 1e9])
def test_a_term_with_a_value_for_each_of_two_clusters(data, level):
    data = data.assign(y=data.y + level)
    for rows in (data, pl.from_pandas(data).lazy()):
        has_no_errors(jm.ols("y ~ g", rows, cluster="g"), "too few clusters")
    has_no_errors(jm.quantreg("y ~ g", data, 0.43, cluster="g"), "too few clusters")
    fit = jm.ols("y ~ g", data, cluster="g")
    with pytest.warns(core.ConvergenceWarning, match="12 of 50 draws could not be fitted"):
        assert np.isnan([fit.test("g = 0").pvalue, fit.bootstrap(50).se["g"]]).all()
    X = np.column_stack([np.ones(80), data.g])
    if not level:
        assert np.isnan(inference.covariance(X, fit.resid, cluster=data.g)).all()


def test_only_the_terms_without_variance_lose_their_errors(data):
    fit = jm.ols("y ~ 0 + C(kind)", data.assign(kind=data.t.clip(upper=1)), vcov="HC1")
    has_no_errors(fit, "fitted exactly", ["C(kind)[0]"])
    close(fit.se.iloc[1], data.y[1:].std(ddof=0) / 79**0.5 * (80 / 78) ** 0.5)
    assert list(fit.reasons.index) == ["C(kind)[0]"]
    assert "reason" not in jm.ols("y ~ x", data).tidy()


@pytest.mark.parametrize("model", [jm.ols, jm.quantreg])
def test_groups_say_why(data, model):
    fits = model(
        "y ~ x", data.assign(y=data.y.where(data.firm > 0, 0.3), g=data.firm // 4 + (data.firm > 0)), by="g"
    )
    assert fits.se.loc[0].isna().all()
    assert fits.se.loc[1:].notna().all(axis=None)
    reason = fits.reasons[0, "x"]
    assert reason == fits[0].reasons["x"] == fits.tidy().reason[1]
    assert reason in flat(fits.summary())
    assert reason in flat(jm.table(fits))


FAILING = {
    "nls": lambda d: jm.nls("y ~ a * exp(b * x)", d, {"a": 5, "b": -1}, max_iterations=1),
    "fgls": lambda d: jm.fgls("y ~ x", d, jm.AR(1), max_iterations=1),
    "ols": lambda d: jm.ols("y ~ x", d),
    "gls": lambda d: jm.gls("y ~ x", d, d.t + 1),
}


@pytest.mark.parametrize("name", FAILING)
def test_a_fit_that_did_not_converge(data, name, monkeypatch):
    if name in ("ols", "gls"):
        monkeypatch.setattr(least_squares.LeastSquares, "accurate", np.False_)
    with pytest.warns(core.ConvergenceWarning, match="did not converge") as caught:
        fit = FAILING[name](data)
    assert len(caught) == 1
    assert not fit.converged
    has_no_errors(fit, "did not converge")
    has_no_errors(fit.with_vcov("HC1"), "did not converge")
    assert "Converged no" in flat(jm.table(fit))
    assert fit.bootstrap(5).se.isna().all()
    with pytest.raises(ValueError, match="did not converge"):
        fit.breusch_pagan()


def test_a_quantile_that_did_not_converge(data, monkeypatch):
    from jaxmetrics.models.quantile.model import LinearQuantiles

    solve = LinearQuantiles.solve
    monkeypatch.setattr(LinearQuantiles, "solve", lambda *a: solve(*a)._replace(converged=a[1] != 0.7))
    with pytest.warns(core.ConvergenceWarning, match="did not converge at 0.7"):
        fit = jm.quantreg("y ~ x", data, [0.3, 0.7])
    has_no_errors(fit[0.7], "did not converge")
    assert fit.se.loc[0.3].notna().all()
    assert fit.difference(0.7, 0.3).se.isna().all()
    assert list(fit.reasons.index) == [(0.7, "Intercept"), (0.7, "x")]


def test_a_failed_group_is_named_in_a_table(data):
    with pytest.warns(core.ConvergenceWarning):
        fits = jm.ols("y ~ x", data.assign(g=data.t.clip(upper=1)), by="g")
    assert "For 0: there are more coefficients" in flat(jm.table(fits))
    assert "more coefficients" in fits.tidy().reason[0]
