"""Nonlinear fits from formulas and functions, against NIST, R and brute force."""

import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.optimize import curve_fit
from scipy.special import expit
from support import close, correct_digits, from_r, nist, same_fit

import jaxmetrics as jm
from jaxmetrics.core import ConvergenceWarning

R = from_r("nls")
LEARNING = "lwage ~ a + g * (1 - exp(-k * exper)) + d * educ"
START = {"k": 1, "a": 0, "g": 1, "d": 0}
NIST = """Bennett5 BoxBOD Chwirut1 Chwirut2 DanWood ENSO Eckerle4 Gauss1 Gauss2 Gauss3 Hahn1 Kirby2 Lanczos1
Lanczos2 Lanczos3 MGH09 MGH10 MGH17 Misra1a Misra1b Misra1c Misra1d Nelson Rat42 Rat43 Roszman1 Thurber"""


@pytest.mark.parametrize("name", NIST.split())
def test_nist_certified_values_from_both_starts_and_near_them(name, rng):
    problem, columns, y = nist("nonlinear", name)
    for start in np.array([problem["start1"], problem["start2"]]):
        for moved in [start, *start * rng.uniform(0.98, 1.02, (5, len(start)))]:
            named = {f"b{k + 1}": value for k, value in enumerate(moved)}
            fit = jm.nls(f"y ~ {problem['model']}", columns | {"y": y}, named)
            assert fit.converged
            assert fit.starts == 1
            assert correct_digits(fit.coef, problem["params"]) >= 6
            assert name == "Lanczos1" or correct_digits(fit.se, problem["std_errors"]) >= 4


def test_estimates_covariances_and_tests_equal_r(wage1):
    fit = pickle.loads(pickle.dumps(jm.nls(LEARNING, wage1, START)))
    assert list(fit.coef.index) == list(START)
    close(fit.coef, R["coef"], 1e-6)
    for name, options in {
        "iid": {},
        "HC0": {"vcov": "HC0"},
        "HAC": {"vcov": "HAC"},
        "cluster": {"cluster": wage1.tenure},
    }.items():
        close(fit.with_vcov(**options).vcov, R[name], 1e-5)
    weighted = jm.nls(LEARNING, wage1, START, weights="w")
    close(np.column_stack([weighted.coef, weighted.se]), R["weighted"], 1e-5)
    half_life = fit.delta(lambda b: jnp.log(2) / b["k"])
    close([half_life.estimate, half_life.se], R["half_life"], 1e-6)
    small = jm.nls(LEARNING, wage1, START, fixed={"k": 0.1})
    close([small.compare(fit).statistic, fit.compare(small).pvalue], R["anova"], 1e-7)
    assert "Fixed: k." in str(small.summary())
    close(fit.test("k = 0.1").statistic, ((fit.coef["k"] - 0.1) / fit.se["k"]) ** 2)
    same_fit(
        jm.nls(LEARNING, wage1, START, freq_weights="numdep"),
        jm.nls(LEARNING, wage1.loc[wage1.index.repeat(wage1.numdep)], START),
        1e-6,
    )


def test_slopes_and_bands_are_the_delta_method_on_the_mean(wage1):
    fit = jm.nls(LEARNING, wage1, START, vcov="HC1")
    slope = fit.delta(lambda b: jnp.mean(b["g"] * b["k"] * jnp.exp(-b["k"] * wage1.exper.to_numpy())))
    close(fit.slopes().loc["exper", ["estimate", "se"]], [slope.estimate, slope.se])
    mean = fit.delta(lambda b: b["a"] + b["g"] * (1 - jnp.exp(-b["k"] * 5)) + b["d"] * 12)
    band = fit.predict({"exper": [5, None], "educ": 12}, "confidence")
    close(band, [[mean.estimate, mean.se, mean.conf_low, mean.conf_high], [np.nan] * 4])
    assert "NLS" in str(jm.table(fit, jm.ols("lwage ~ educ", wage1)))
    assert fit.plot("fit", "exper", ax=Figure().subplots()).get_ylabel() == "lwage"


def test_a_linear_mean_gives_ols_through_text_logs_powers_and_gaps(wage1):
    frame = wage1.assign(educ=wage1.educ.where(wage1.index > 2), exper=wage1.exper.astype("int8"))
    formula = "log(wage) ~ a + educ * b - -c * exper^2 / np.pi + d * (kids == 'one') + f * sqrt(exper)"
    fit = jm.nls(formula, frame, dict.fromkeys("abcdf", 0), cluster="tenure")
    linear = jm.ols(
        "log(wage) ~ educ + I(exper^2 / pi) + I(kids == 'one') + sqrt(exper)", frame, cluster="tenure"
    )
    same_fit(fit, linear, 1e-6)
    close(fit.slopes().estimate, linear.slopes().estimate, 1e-6, 1e-12)
    close(fit.breusch_pagan().statistic, linear.breusch_pagan().statistic, 1e-6)
    assert fit.resid.index.equals(linear.resid.index)


def test_a_function_of_a_pytree_gives_the_formulas_fit(wage1):
    def learning(p, columns):
        return (
            p["line"][0]
            + p["gain"]["size"] * (1 - jnp.exp(-p["gain"]["rate"] * columns["exper"]))
            + p["line"][1] * columns.educ
        )

    start = {"line": np.zeros(2), "gain": {"size": 1, "rate": 1}}
    fit = jm.nls(learning, wage1.assign(tenure=np.nan), start, outcome="lwage")
    assert list(fit.coef.index) == ["line[0]", "line[1]", "gain.size", "gain.rate"]
    close(fit.coef, R["coef"][[1, 3, 2, 0]], 1e-6)
    close(fit.params["line"], fit.coef[:2])
    assert fit.test("line").df == (2, 522)
    with pytest.raises(TypeError, match=r"jax\.numpy"):
        jm.nls(lambda p, columns: np.exp(p * columns["educ"]), wage1, 0.1, outcome="wage")
    with pytest.raises(KeyError, match="nearest is 'educ'"):
        jm.nls(lambda p, columns: p * columns["edu"], wage1, 0.1, outcome="wage")


def test_a_parameter_at_its_bound_is_treated_as_known(wage1):
    fit = jm.nls(LEARNING, wage1, START, bounds={"k": (None, 0.1), "g": (0, None)})
    same_fit(fit, jm.nls(LEARNING, wage1, START, fixed={"k": 0.1}), 1e-6)
    assert np.isnan(fit.se["k"])
    assert "At a bound, and treated as known: k." in str(fit.summary())


def test_parameters_that_are_not_identified_are_named_and_the_rest_stands(wage1):
    with pytest.warns(ConvergenceWarning, match="Not identified: a, b"):
        fit = jm.nls("lwage ~ c + a * b * educ", wage1, {"c": 0, "a": 1, "b": 2})
    linear = jm.ols("lwage ~ educ", wage1)
    assert not fit.converged
    close(fit.se, [linear.se["Intercept"], np.nan, np.nan], 1e-6)
    close(fit.delta(lambda b: b["a"] * b["b"]).se, linear.se["educ"], 1e-6)
    assert np.isnan(fit.delta(lambda b: b["a"] + b["b"]).se)


def test_many_starts_keep_the_best_and_a_dead_start_is_rescued(rng):
    x = np.linspace(0, 6, 100)
    data = {"x": x, "y": 2 * np.sin(3 * x) + rng.normal(size=100) / 10, "z": 5 * np.exp(-x)}
    starts = pd.DataFrame({"w": np.linspace(0.5, 6, 12), "a": 1})
    fit = jm.nls("y ~ a * sin(w * x)", data, starts=starts, bounds={"w": (0, 7)})
    singles = [
        jm.nls(fit.formula, data, start, bounds={"w": (0, 7)}).loss for start in starts.to_dict("records")
    ]
    close(fit.loss, min(singles))
    assert 1 <= fit.reached == np.isclose(singles, fit.loss).sum() < fit.starts == 12
    assert f"{fit.reached} of 12 starts" in str(fit.summary())
    close(jm.nls(fit.formula, data, {"w": 1, "a": 1}, starts=24, bounds={"w": (0, 7)}).loss, fit.loss)
    close(jm.nls("z ~ a * exp(-k * (x + 0.5))", data, {"a": 0, "k": 2000}).coef["k"], 1)


CURVES = {
    "power": (
        lambda x, a, b, c: a + b * x**c,
        [((0, 50), [1, 2, 0.4]), ((1e3, 1e6), [5, -300, -0.5]), ((0, 1e-3), [0, 1e9, 3])],
    ),
    "exponential": (
        lambda x, a, b, c: a + b * np.exp(c * x),
        [((0, 1e4), [2, -5, -1e-3]), ((1950, 2020), [1, 1e-42, 0.05]), ((-3, 3), [1e6, 1, 2])],
    ),
    "logistic": (
        lambda x, a, b, mid, scale: a + b * expit((x - mid) / scale),
        [((1800, 2000), [0, 400, 1950, 30]), ((0, 1e-6), [9, -4, 2e-7, 2e-8]), ((-5, 5), [1, 1, 0, 1])],
    ),
}


@pytest.mark.parametrize("name", CURVES)
def test_ready_made_means_find_what_scipy_does_from_the_truth(name, rng):
    function, cases = CURVES[name]
    for ends, truth in cases:
        x = np.linspace(*ends, 100)
        y = function(x, *truth) + rng.normal(size=100) * np.ptp(function(x, *truth)) / 100
        fit = jm.nls(f"y ~ {name}(a)", {"a": x, "y": y})
        best = curve_fit(function, x, y, truth, xtol=1e-14, ftol=1e-14, maxfev=100_000)[0]
        assert fit.converged
        assert fit.loss <= np.sum((y - function(x, *best)) ** 2) * (1 + 1e-9)
        close(fit.fitted, function(x, *fit.coef))


def test_a_falling_logistic_without_a_floor():
    x = np.linspace(0, 10, 100)
    fit = jm.nls("y ~ logistic(x)", {"x": x, "y": 3 * expit((4 - x) / 0.5)}, fixed={"a": 0})
    close(fit.coef, [0, 3, 4, -0.5], 1e-7)


def regimes(rng, n, jump=0.4):
    x, q, noise = rng.normal(size=(3, n))
    return pd.DataFrame({"x": x, "q": q, "y": 1 + x + jump * x * (q > 0.3) + noise})


SPLIT, ZEROS = "y ~ b1 + b2*x + b3*x*(q > c)", {"b1": 0, "b2": 0, "b3": 0, "c": 0}


@pytest.mark.parametrize("n", [400, 3000])
def test_a_threshold_equals_brute_force_with_hansens_interval(rng, n):
    frame = regimes(rng, n)
    fit, q = jm.nls(SPLIT, frame, ZEROS), np.sort(frame.q)
    candidates = q[round(0.05 * n) - 1 : round(0.95 * n)]
    X, y = np.column_stack([np.ones(n), frame.x]), frame.y.to_numpy()
    losses = np.array(
        [np.linalg.lstsq(np.c_[X, X[:, 1] * (frame.q.to_numpy() > c)], y)[1][0] for c in candidates]
    )
    accepted = candidates[n * (losses / losses.min() - 1) <= 7.3523]
    assert fit.converged
    assert fit.coef["c"] == candidates[losses.argmin()]
    close(fit.conf_int().loc["c"], [accepted[0], q[q > accepted[-1]][0]])
    close(fit.profile("c").loss, pd.Series(losses, candidates)[fit.profile("c").index], 1e-9)
    linear = jm.ols("y ~ x + x:above", frame.assign(above=frame.q > fit.coef["c"]))
    close(np.c_[fit.coef, fit.se], np.r_[np.c_[linear.coef, linear.se], [[fit.coef["c"], np.nan]]], 1e-6)


def test_threshold_intervals_cover_a_sharp_jump_and_widen_where_errors_are_large(rng):
    frame = regimes(rng, 400, jump=500)
    for formula in (SPLIT, SPLIT.replace("q > c", "c <= q")):
        low, high = jm.nls(formula, frame, ZEROS).conf_int().loc["c"]
        assert (low, high) == (frame.q[frame.q <= 0.3].max(), frame.q[frame.q > 0.3].min())
    frame = regimes(rng, 400, jump=1)
    fit = jm.nls(SPLIT, frame.assign(y=frame.y + frame.x * rng.normal(size=400)), ZEROS)
    assert (fit.with_vcov("HC1").profile("c").ratio <= fit.profile("c").ratio / 1.2).all()


def test_two_thresholds_a_kink_and_a_functions_threshold(rng):
    q, noise = rng.uniform(0, 10, 400), rng.normal(size=400) / 20
    steps = jm.nls(
        "y ~ a + b * (low < q <= high)",
        {"q": q, "y": 2.0 * ((q > 3) & (q <= 8)) + noise},
        {"a": 0, "b": 1, "low": 4, "high": 6},
    )
    close(steps.coef[["low", "high"]], [q[q <= 3].max(), q[q <= 8].max()])
    data = {"q": q, "y": np.maximum(q - 7, 0) + noise}
    kink = jm.nls("y ~ a + b * (q - c) * (q > c)", data, {"a": 0, "b": 0, "c": 0})
    same_fit(kink, jm.nls("y ~ a + b * maximum(q - c, 0)", data, {"a": 0, "b": 1, "c": 6.9}), 1e-5)

    def split(p, d):
        return p["b1"] + p["b2"] * d.x + p["b3"] * d.x * (d.q > p["c"])

    frame = regimes(rng, 400)
    close(
        jm.nls(split, frame, ZEROS, outcome="y", thresholds={"c": "q"}).conf_int(),
        jm.nls(SPLIT, frame, ZEROS).conf_int(),
        1e-6,
    )


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("wage ~ a * educ^b", {"start": None}, "start must give"),
        ("wage ~ a * edcu^b", {}, "'edcu' is not a column.*nearest is 'educ'"),
        ("wage ~ a * educ^b + c", {}, "'c' is not a column, nor a parameter"),
        ("wage ~ a * educ", {}, "'b' is not in the formula"),
        ("wage ~ a * expp(b * educ)", {}, "unknown function 'expp'"),
        ("wage ~ a + b * log(tenure)", {}, r"log\(tenure\) is infinite or undefined in 163"),
        ("wage ~ a + b * kids", {}, "kids == 'level'"),
        ("wage ~ a * log(educ - b)", {}, "NaN or infinite at start"),
        ("wage ~ a * (2 * b > educ)", {}, "alone on one side"),
        ("wage ~ a if b else educ", {}, "cannot hold"),
        ("wage ~ a + b * 9^9^9^9", {}, "cannot evaluate"),
        ("wage ~ a + exp(b, educ)", {}, "cannot evaluate"),
        ("wage ~ a * educ^b", {"bounds": {"a": (2, 1)}}, "low <= high"),
        ("wage ~ a * educ^b", {"starts": [{"a": 1}]}, "every start must have"),
        ("wage ~ a * educ^b", {"start": {"a": np.nan, "b": 1}}, "finite"),
        ("wage ~ power(educ - 5)", {"start": None}, "zero or more"),
    ],
)
def test_a_bad_model_names_its_fault(wage1, formula, options, message):
    with pytest.raises(ValueError, match=message):
        jm.nls(formula, wage1, **{"start": {"a": 1, "b": 1}} | options)


def test_a_formula_calls_the_function_that_its_name_has_now():
    data = {"x": [1.0, 2, 3, 4], "y": [2.0, 4, 6, 8]}
    for multiple in (1, 2):

        def scaled(value, multiple=multiple):
            return multiple * value

        assert jm.nls("y ~ scaled(a * x)", data, {"a": 0.5}).coef["a"] == pytest.approx(2 / multiple)
