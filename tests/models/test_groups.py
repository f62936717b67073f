"""`by=` and several outcomes: a batch equals a loop, and a fit that fails leaves the others standing."""

import pickle
import re

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import Lasso
from support import close, highs_loss

import jaxmetrics as jm
from jaxmetrics.core import ConvergenceWarning
from jaxmetrics.runtime import batching, partition

SIZES = {"Ohio": 60, "Utah": 23, "Iowa": 41, "Maine": 12}
FORMULA = "y ~ x + z"


@pytest.fixture
def states(rng):
    state = rng.permutation(np.repeat(list(SIZES), list(SIZES.values())))
    n = len(state)
    frame = pd.DataFrame({"state": state, "x": rng.uniform(0.5, 3, n), "z": rng.normal(size=n)})
    return frame.assign(
        y=frame.state.str.len() * np.exp(-frame.x / 2) + frame.z / 9 + rng.normal(size=n) / 20,
        other=frame.z + rng.normal(size=n),
        w=rng.integers(1, 4, n),
        firm=rng.integers(7, size=n),
        kind=rng.choice(list("abc"), n),
        t=frame.groupby("state").cumcount() * 2,
    ).set_axis(np.arange(n)[::-1] * 3)


def equals_loop(batch, frame, fit, names=("coef", "se", "pvalue", "loss", "nobs"), rtol=1e-8):
    for state, rows in frame.groupby("state"):
        alone = fit(rows)
        for name in names:
            value = getattr(batch, name).loc[state]
            close(
                value[alone.coef.keys()] if name in ("coef", "se", "pvalue") else value,
                getattr(alone, name),
                rtol,
                1e-13,
            )


@pytest.mark.parametrize(
    "options",
    [
        {"freq_weights": "w"},
        {"vcov": "HC3", "weights": "w"},
        {"cluster": ["firm", "kind"]},
        {"vcov": "HAC", "time": "t"},
    ],
    ids=str,
)
def test_least_squares_by_group_equals_a_loop(states, options):
    batch = jm.ols(FORMULA, states, by="state", **options)
    names = ("coef", "se", "pvalue", "loss", "nobs", "df_resid", "r2", "adj_r2", "sigma")
    equals_loop(batch, states, lambda rows: jm.ols(FORMULA, rows, **options), names)
    close(batch["Utah"].se, batch.se.loc["Utah"])


def test_groups_of_very_unequal_size_are_padded_by_class(rng, monkeypatch):
    sizes = np.append(rng.integers(5, 30, 3000), 100_000)
    group, (x, noise) = np.repeat(np.arange(len(sizes)), sizes), rng.normal(size=(2, sizes.sum()))
    padded, original = [], partition.Partition.padded_rows

    def watched(self, groups, length):
        padded.append(len(groups) * length)
        return original(self, groups, length)

    monkeypatch.setattr(partition.Partition, "padded_rows", watched)
    batch = jm.ols("y ~ x", {"y": group * x + noise, "x": x, "g": group}, by="g")
    assert sum(padded) < 2 * len(x)
    for g in (0, 1500, 3000):
        slope, covariance = np.polyfit(x[group == g], (group * x + noise)[group == g], 1, cov=True)
        close(batch.coef.loc[g], slope[::-1], 1e-8)
        close(batch.se.loc[g], np.sqrt(np.diag(covariance))[::-1], 1e-8)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="LAPACK runs on a CPU")
@pytest.mark.jax_only
def test_no_batched_factorisation_is_large_enough_to_hang_jaxlib(rng, monkeypatch):
    """jaxlib hands 200,000 operations or more to the threads that are waiting for it."""
    programs, original = [], batching._map_chunks

    def watched(*arguments):
        programs.append(jax.jit(batching._in_chunks, static_argnums=(0, 3)).lower(*arguments).as_text())
        return original(*arguments)

    monkeypatch.setattr(batching, "_map_chunks", watched)
    columns = dict(zip("abcdy", rng.normal(size=(5, 30_000)), strict=True))
    jm.ols("y ~ .", columns | {"g": np.arange(30_000) % 300}, by="g")
    shapes = re.findall(r"@lapack_dgeqrf_ffi.*?: \(tensor<(\d+)x(\d+)x(\d+)xf64>", programs[0])
    assert shapes
    assert all(2 * int(count) * int(n) * int(p) ** 2 < 200_000 for count, n, p in shapes)


def test_a_group_that_cannot_be_fitted_gets_a_status_and_the_others_stand(states):
    extra = states.iloc[:5].assign(
        state=["Guam", "Guam", "Samoa", "Samoa", None], y=[1, 2, np.nan, np.nan, 3]
    )
    with pytest.warns(ConvergenceWarning, match=r"2 of 6 fits failed.*'Guam'.*more coefficients \(3\)"):
        batch = jm.ols(FORMULA, pd.concat([states, extra]), by="state")
    equals_loop(batch, states, lambda rows: jm.ols(FORMULA, rows))
    assert batch.coef.loc[["Guam", "Samoa"]].isna().all(axis=None)
    assert batch.status[["Guam", "Ohio"]].tolist() == ["INVALID_INPUT", "CONVERGED"]
    assert batch.failures["Samoa"] == "no rows are left of 2"
    assert batch.test("x = 0").pvalue.isna().tolist() == (~batch.converged).tolist()
    assert "2 failed" in repr(batch)
    with pytest.raises(ValueError, match="no fit for 'Guam'"):
        batch["Guam"]
    with pytest.raises(ValueError, match=r"none of the 4 fits.*at least two groups"):
        jm.ols(FORMULA, states, by="state", cluster="state")


def test_a_group_that_lacks_a_category_codes_its_own(states):
    states.loc[(states.state == "Ohio") & (states.kind == "a"), "kind"] = "b"
    states.loc[(states.state == "Iowa") & (states.kind == "b"), "kind"] = "c"
    batch = jm.ols("y ~ x + kind", states, by="state")
    equals_loop(batch, states, lambda rows: jm.ols("y ~ x + kind", rows))
    assert batch.coef["kind[T.b]"].isna().to_dict() == {
        "Iowa": True,
        "Maine": False,
        "Ohio": True,
        "Utah": False,
    }
    resid = pd.concat(jm.ols("y ~ x + kind", rows).resid for _, rows in states.groupby("state"))
    pd.testing.assert_series_equal(batch.resid, resid[states.index], atol=1e-12)
    close(batch.predict(states), batch.fitted)
    with pytest.raises(ValueError, match="not among the fit's: 'a'"):
        batch.predict({"x": [1.0], "kind": ["a"], "state": ["Ohio"]})


def test_a_batch_reads_like_a_fit(states):
    batch = jm.ols("y ~ .", pl.from_pandas(states[["y", "x", "z", "state"]]), by="state")
    tidy, utah = batch.tidy(), jm.ols(FORMULA, states[states.state == "Utah"])
    assert list(tidy.columns) == ["state", *utah.tidy().columns]
    close(tidy[tidy.state == "Utah"].iloc[:, 2:], utah.tidy().iloc[:, 1:])
    new = pd.DataFrame({"x": [1, 2, np.nan, 2], "z": 0, "state": ["Utah", "Utah", "Utah", None]})
    close(pickle.loads(pickle.dumps(batch)).predict(new), [*utah.predict(new)[:2], np.nan, np.nan])
    close(batch.with_vcov("HC3").se.loc["Utah"], utah.with_vcov("HC3").se)
    close(batch.delta(lambda b: b["x"] / b["z"]).se["Utah"], utah.delta(lambda b: b["x"] / b["z"]).se)
    close(batch.slopes().loc["Utah"], utah.slopes(), 1e-8)
    assert "Maine" in jm.table(batch).to_text()
    assert [label.get_text() for label in batch.plot("z").get_yticklabels()] == sorted(SIZES)
    with pytest.raises(ValueError, match="no fit for the group 'Texas'"):
        batch.predict(new.assign(state="Texas"))
    with pytest.raises(ValueError, match="would reach across the groups"):
        jm.ols("y ~ x.shift()", states, by="state")


def test_several_outcomes_each_keep_their_own_rows(states):
    states.loc[states.index[:9], "other"] = np.nan
    batch = jm.ols("cbind(y, other, exp(y)) ~ x + z", states, vcov="HC1")
    for outcome in ("y", "other", "exp(y)"):
        alone = jm.ols(f"{outcome} ~ x + z", states, vcov="HC1")
        close([*batch.se.loc[outcome], batch.nobs[outcome]], [*alone.se, alone.nobs])
        close(batch.resid[outcome].dropna(), alone.resid, atol=1e-12)
        assert batch[outcome].formula == alone.formula
    both = jm.ols("cbind(y, other) ~ x", states.assign(odd=states.t % 4), by=["state", "odd"])
    rows = states[(states.state == "Iowa") & (states.t % 4 == 2)]
    close(both.coef.loc["other", "Iowa", 2], jm.ols("other ~ x", rows).coef)
    assert both["other", "Iowa", 2].nobs == rows.other.count()
    with pytest.raises(ValueError, match="several outcomes are for"):
        jm.neural_net("cbind(y, other) ~ x", states)


def test_quantiles_by_group_equal_a_loop(states):
    taus = [0.31, 0.52]
    batch = jm.quantreg(FORMULA, states, taus, by="state", weights="w")
    names = ("coef", "se", "loss", "pseudo_r2")
    equals_loop(batch, states, lambda rows: jm.quantreg(FORMULA, rows, taus, weights="w"), names)
    rows = states[states.state == "Iowa"]
    X = np.column_stack([np.ones(len(rows)), rows.x, rows.z])
    close(batch.loss["Iowa", 0.31], highs_loss(X, rows.y.to_numpy(), 0.31, rows.w.to_numpy()))
    assert batch.coef.index.names == ["state", "tau"]
    close(batch["Iowa", 0.3 + 0.01].coef, batch["Iowa"].coef.loc[0.31])
    close(batch.fitted.loc[rows.index], batch["Iowa"].fitted)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("y ~ a * exp(-k * x)", {"start": {"a": 1, "k": 1}, "bounds": {"a": (0, 4.5)}, "vcov": "HC1"}),
        ("y ~ exponential(x)", {"fixed": {"a": 0}}),
        (
            lambda b, c: b["a"] * jnp.exp(-b["k"] * (c.x - c.x.mean())),
            {"start": {"a": 1, "k": 1}, "outcome": "y"},
        ),
    ],
    ids=["bounded", "ready-made", "across rows"],
)
def test_curves_by_group_equal_a_loop(states, model, options):
    states = states[states.state.isin(["Utah", "Maine"])]
    batch = jm.nls(model, states, by="state", **options)
    equals_loop(batch, states, lambda rows: jm.nls(model, rows, **options), ("coef", "se", "loss"), 1e-6)


def test_a_curve_that_is_not_identified_in_one_group(states):
    states.loc[states.state == "Utah", "x"] = 1.0
    with pytest.warns(ConvergenceWarning, match="'Utah': Not identified: a, k"):
        batch = jm.nls("y ~ a * exp(-k * x)", states, {"a": 1, "k": 1}, by="state")
    assert batch.status["Utah"] == "NOT_IDENTIFIED"
    assert batch.coef.isna().all(axis=1).tolist() == [False, False, False, True]


def test_penalties_by_group_equal_scikit_learn_and_a_loop(states):
    batch = jm.lasso(FORMULA, states, 0.05, by="state", standardize=False)
    for state, rows in states.groupby("state"):
        peer = Lasso(0.05, tol=1e-14).fit(rows[["x", "z"]], rows.y)
        close(batch.coef.loc[state], [peer.intercept_, *peer.coef_], 1e-7)
        close(batch.r2[state], peer.score(rows[["x", "z"]], rows.y), 1e-7)
    chosen = jm.ridge(FORMULA, states, cv=3, by="state")
    equals_loop(chosen, states, lambda rows: jm.ridge(FORMULA, rows, cv=3), ("coef", "lam", "loss"))
    assert "parentheses" not in repr(chosen)
