"""Curves as people type them, on data with zeros, calendar years and saturation, against R and SciPy."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import least_squares, minimize
from support import close

import jaxmetrics as jm
from jaxmetrics import core

CURVES = json.loads((Path(__file__).parents[1] / "reference" / "curves.json").read_text())
DOSES = {"x": [0, 0, 0.1, 0.3, 1, 3, 10, 30, 100], "y": [103, 99, 92, 86, 70, 51, 33, 17, 11]}
START = {"lo": 0, "hi": 100, "e": 3, "h": 1}


def posed(name, fit):
    """The formula, the data, and the residuals as NumPy finds them."""
    curve = CURVES[name]
    mean = curve["mean"].replace("pmin", "minimum").replace("pmax", "maximum")
    data = {
        key: np.array(values, float)
        for key, values in [("x", curve["x"]), ("z", curve["z"]), ("y", fit["y"])]
    }
    code = compile(mean.replace("^", "**"), "", "eval")

    @np.errstate(all="ignore")
    def residuals(coef):
        return data["y"] - eval(code, vars(np) | data | dict(zip(fit["start"], coef, strict=True)))

    return f"y ~ {mean}", data, residuals


@pytest.mark.parametrize("name", CURVES)
def test_the_loss_is_no_more_than_that_of_r_or_scipy(name):
    for sample in CURVES[name]["fits"]:
        formula, data, residuals = posed(name, sample)
        other = least_squares(
            residuals, list(sample["start"].values()), method="lm", x_scale="jac", ftol=1e-14
        )
        fit = jm.nls(formula, data, sample["start"])
        assert fit.converged
        close(fit.resid, residuals(fit.coef), 1e-6)
        assert fit.loss <= min(2 * other.cost, sample["loss"] or np.inf) * (1 + 1e-7)


def test_broken_lines_by_group_pass_over_the_same_local_minima():
    for sample in CURVES["two_breaks"]["fits"]:
        formula, data, _ = posed("two_breaks", sample)
        groups = jm.nls(formula, data | {"g": np.zeros(25)}, sample["start"], by="g")
        close(groups.coef.iloc[0], jm.nls(formula, data, sample["start"]).coef, 1e-6)


@pytest.mark.parametrize("name", ["log_logistic", "growth_years", "arrhenius_power", "two_breaks", "vee"])
def test_no_simplex_search_lowers_a_nonlinear_quantile(name):
    for sample, tau in zip(CURVES[name]["fits"], [0.5, 0.25, 0.8, 0.4], strict=True):
        formula, data, residuals = posed(name, sample)
        fit = jm.quantreg(formula, data, tau, start=sample["start"])

        def loss(shares, fit=fit, residuals=residuals):
            resid = residuals(fit.coef.to_numpy() * (1 + shares))
            return resid @ (fit.tau - (resid < 0))

        corners = 1e-7 * np.eye(len(fit.coef) + 1)[:, 1:]
        options = {"initial_simplex": corners, "xatol": 1e-12, "fatol": 1e-12}
        assert fit.converged
        assert fit.loss <= minimize(loss, corners[0], method="Nelder-Mead", options=options).fun * (1 + 1e-6)


@pytest.mark.parametrize("odds", ["(x/e)^h", "exp(h*(log(x) - log(e)))", "1/(e/x)^h"])
def test_zero_doses_give_the_errors_of_r_alone_and_by_group(odds):
    formula = f"y ~ lo + (hi-lo)/(1 + {odds})"
    both = pd.concat([pd.DataFrame(DOSES).assign(g=g) for g in "ab"])
    for fit in (jm.nls(formula, DOSES, START), jm.nls(formula, both, START, by="g")):
        close(np.ravel(fit.coef)[-4:], [3.307168, 100.840878, 2.918162, 0.723482], 1e-6)
        close(np.ravel(fit.se)[-4:], [3.035890, 1.171954, 0.373940, 0.051418], 1e-5)


@pytest.mark.parametrize("mean", ["V*x/(K + x)", "V/(1 + K/x)", "V*sigmoid(log(x) - log(K))"])
def test_the_slope_at_a_zero_dose_does_not_depend_on_how_the_curve_is_written(mean, rng):
    x = np.repeat([0, 0.3, 1, 3, 10, 30], 4)
    data = {"x": x, "y": 10 * x / (2 + x) + rng.normal(size=24) / 5}
    fit = jm.nls(f"y ~ {mean}", data, {"V": 5, "K": 1})
    expected = fit.delta(lambda b: jnp.mean(b["V"] * b["K"] / (b["K"] + x) ** 2))
    close(fit.slopes().iloc[0, :2], [expected.estimate, expected.se], 1e-5)
    with pytest.warns(UserWarning, match="no slope"):
        assert jm.nls("y ~ power(x)", data).slopes().estimate.isna().all()


@pytest.mark.parametrize("seed", [6, 8])
def test_a_break_in_calendar_years_does_not_stray_while_the_line_is_far_off(seed):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.uniform(1990, 2020, 50))
    y = 0.2 * (x - 1990) + 0.3 * np.maximum(x - 2008, 0) + rng.normal(size=50)
    other = least_squares(lambda p: p[0] + p[1] * x + p[2] * np.maximum(x - p[3], 0) - y, [0, 0, 0.1, 2004])
    for by in (None, "g"):
        fit = jm.nls(
            "y ~ a + b*x + d*maximum(x - c, 0)",
            {"x": x, "y": y, "g": 0 * x},
            {"a": 0, "b": 0, "d": 0.1, "c": 2004},
            by=by,
        )
        assert np.all(fit.loss <= 2 * other.cost * (1 + 1e-7))


def test_a_ready_made_curve_takes_the_logarithm_of_a_zero_dose():
    fit = jm.nls("y ~ logistic(log(x))", DOSES)
    close(np.exp(fit.coef["mid"]), 2.918162, 1e-5)
    close(fit.predict({"x": [0]}), [100.840878], 1e-6)


def test_rows_at_zero_time_keep_their_other_derivatives(x64):
    """The mean is a line in `sqrt(t)`."""
    t, y = np.array([0, 0, 0, 1, 4, 9, 16.0]), np.array([1.0, 1.2, 0.8, 3.6, 5.4, 7.5, 9.3])

    def fit(y):
        return core.nls(lambda b, t: b[0] + jnp.sqrt(b[1] * t), np.ones(2), t, y).coef

    weights = np.linalg.pinv(np.column_stack([t * 0 + 1, np.sqrt(t)]))
    for differentiate in (jax.jacfwd, jax.jacrev):
        close(differentiate(fit)(y), weights * [[1], [2 * weights[1] @ y]], 1e-7, 1e-12)


def test_overflow_where_the_mean_is_finite():
    x = np.arange(0, 2001, 10.0)
    data = {"x": x, "y": 5 * (1 + np.tanh((x - 1500) / 4))}
    close(jm.nls("y ~ k/(1 + exp((m-x)/s))", data, {"k": 9, "m": 1499, "s": 2}).coef, [10, 1500, 2], 1e-8)


@pytest.mark.parametrize("rate", [-0.3, -0.18, 0.2, 0.3])
def test_an_exponential_in_calendar_years_is_the_one_in_years_since_the_first(rate, rng):
    year = np.arange(2000, 2021)
    data = {"year": year, "y": 5 + 10 * np.exp(rate * (year - 2000)) + rng.normal(size=21) / 10}
    far, near = (jm.nls(f"y ~ exponential({x})", data) for x in ("year", "year - 2000"))
    close(far.tidy().iloc[[0, 2], 1:3], near.tidy().iloc[[0, 2], 1:3], 1e-6)


def test_a_factor_beyond_the_range_of_numbers_is_refused_with_a_remedy():
    year = np.arange(2000, 2021)
    with pytest.raises(ValueError, match=r"exponential\(x - 2010\)"):
        jm.nls("y ~ exponential(year)", {"year": year, "y": np.exp(0.6 * (year - 2000))})


@pytest.mark.parametrize(("x_unit", "slope"), [(1, 2), (1e20, 2e-20)])
def test_a_tiny_start_in_float32_may_be_the_scale_or_stand_for_zero(x_unit, slope):
    x = np.float32(x_unit * np.arange(9.0))
    fit = jax.jit(lambda x, y: core.nls(lambda b, x: b[0] + b[1] * x, jnp.array([2, 1e-20]), x, y))(
        x, 1 + slope * x
    )
    assert fit.converged
    close(fit.coef, [1, slope], 1e-5)


def test_a_pole_is_not_a_minimum():
    data = {
        "x": [1986, 1990, 1994, 1999, 2003, 2008, 2012, 2019],
        "y": [28.5, 12.3, 7.8, 5, 3.7, 3.1, 2.9, 2.3],
    }

    def mean(b, x):
        return b[0] * (x - b[1]) ** b[2]

    starts = np.array([[a, origin, -0.001] for a in (-1e-3, 1e-3, 1) for origin in (100, 1900, 1985)])
    each = core.nls_multistart(mean, starts, *data.values()).each
    assert each.converged.any()
    np.testing.assert_allclose(each.loss[each.converged], 0.225764, 1e-5)


def test_a_minimum_on_a_kink_is_reached_and_stays_there_when_the_data_moves(x64):
    x, y = np.arange(7.0), np.array([1, 2, 3, 4.4, 4, 4, 4])

    def fit(y):
        return core.nls(lambda b, x: b[0] + b[1] * jnp.minimum(x, b[2]), np.array([0, 1, 2.5]), x, y)

    weights = np.vstack([np.linalg.pinv(np.column_stack([x * 0 + 1, np.minimum(x, 3)])), 0 * x])
    assert fit(y).converged
    close(fit(y).coef, weights @ y + [0, 0, 3], 1e-7)
    close(jax.jacfwd(lambda y: fit(y).coef)(y), weights, 1e-5, 1e-12)


def test_an_amplitude_lands_on_its_bound_and_its_rate_is_marked():
    x = np.linspace(0, 4, 30)
    fit = core.nls(lambda p, x: p[0] * jnp.exp(-p[1] * x), np.ones(2), x, -np.exp(-x), bounds=(0, None))
    assert (fit.coef[0], fit.converged, fit.dropped.tolist()) == (0, True, [False, True])
    assert fit.iterations < 40
    fit = jm.nls("y ~ a * exp(-k * x)", {"x": x, "y": -np.exp(-x)}, {"a": 1, "k": 1}, bounds={"a": (0, None)})
    assert fit.se.isna().all()
    assert "so not estimated: k" in " ".join(str(fit).split())


def test_draws_in_which_a_weak_peak_vanishes_keep_its_height_and_lose_its_place():
    x = np.linspace(-3, 3, 40)
    data = {"x": x, "y": np.exp(-(x**2)) / 10 + (-1.0) ** np.arange(40)}
    fit = jm.nls(
        "y ~ a * exp(-(x - m)^2)", data, {"a": 1, "m": 0.1}, bounds={"a": (0, None), "m": (-0.2, 0.2)}
    )
    draws = fit.bootstrap(50).draws
    assert draws["a"].notna().all()
    assert draws["m"][draws["a"] > 0].notna().all()
    assert draws["m"][draws["a"] == 0].isna().any()


def test_a_looser_tolerance_and_fewer_steps_stop_sooner():
    formula = "y ~ lo + (hi-lo)/(1 + (x/e)^h)"
    assert jm.nls(formula, DOSES, START, tol=0.01).iterations < jm.nls(formula, DOSES, START).iterations
    with pytest.warns(core.ConvergenceWarning):
        assert not jm.quantreg(formula, DOSES, start=START, max_steps=1).converged
    with pytest.raises(ValueError, match="tol must be between 0 and 1"):
        jm.nls(formula, DOSES, START, tol=0)
    with pytest.raises(ValueError, match="not both"):
        jm.nls(formula, DOSES, START, max_steps=1, max_iterations=1)
