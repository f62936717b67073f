"""Hansen's test that there is a threshold, and the terms whose t-test it stands behind."""

import pickle

import numpy as np
import pandas as pd
import pytest
from support import close

import jaxmetrics as jm

JUMP = "y ~ a + b*x + d*(q > c)"


def sample(seed, jump=0.0, n=100):
    x, q, u = np.random.default_rng(seed).normal(size=(3, n))
    return pd.DataFrame(
        {"x": x, "q": q, "y": 5 + x + jump * (q > 0.3) + u * (1 + abs(x)) / 2, "g": np.arange(n) // 2}
    )


def fitted(formula, data, **options):
    names = [name for name in "abcdefkm" if name in formula.replace("exp", "")]
    return jm.nls(formula, data, {name: 0.5 + k / 10 for k, name in enumerate(names)}, **options)


@pytest.mark.parametrize("cluster", [None, "g"])
def test_the_statistic_and_pvalue_are_those_of_a_direct_multiplier_bootstrap(cluster, rng):
    data = sample(1, 0.4)
    fit = fitted("y ~ a + b*x + (d + e*x)*(q > c)", data, cluster=cluster)
    X = np.column_stack([np.ones(100), data.x])
    beyond = np.eye(100) - X @ np.linalg.pinv(X)
    multipliers = np.vstack(
        [np.ones(50 if cluster else 100), rng.normal(size=(20_000, 50 if cluster else 100))]
    )
    largest = 0
    for candidate in fit.profile("c").index:
        scores = beyond @ (X * (data.q > candidate).to_numpy()[:, None]) * (beyond @ data.y)[:, None]
        scores = scores[::2] + scores[1::2] if cluster else scores
        largest = np.maximum(largest, ((multipliers @ np.linalg.qr(scores)[0]) ** 2).sum(1))
    test, statistic = fit.test_threshold(), largest[0] * (49 / 50 if cluster else 1)
    close(test.statistic, statistic, 1e-7)
    assert test.pvalue == pytest.approx(np.mean(largest >= statistic), abs=0.015)


def test_a_jump_is_seldom_found_where_there_is_none_and_often_where_there_is_one():
    absent, present = (
        [fitted(JUMP, sample(seed, jump)).pvalue["d"] < 0.05 for seed in range(60)] for jump in (0, 1)
    )
    assert sum(absent) <= 7
    assert sum(present) >= 50


@pytest.mark.parametrize(
    ("formula", "implied", "other"),
    [
        (JUMP, "d = 0", "d = 9"),
        ("y ~ a + b*x + (d + e*x)*(q > c)", "e = 0", "b = 0, e = 0"),
        ("y ~ a*(q <= c) + d*(q > c) + b*x", "a = d", "a = 0, d = 0"),
        ("y ~ a + b*x + d*(q - c)*(q > c)", "d = 0", "b = 0"),
        ("y ~ 5*exp(k*x)*(q <= c) + 5*exp(m*x)*(q > c)", "k = m", "k = 0"),
        ("y ~ a + b*x + d*(q > c) + f*(q > e)", "d = 0, f = 0", "b = 0"),
    ],
)
def test_only_what_follows_from_no_threshold_takes_its_pvalue(formula, implied, other):
    fit = fitted(formula, sample(4))
    assert fit.test(implied).pvalue >= fit.test_threshold().pvalue > 0.05
    assert fit.test(other).pvalue < 1e-4


def test_the_summary_groups_and_pickles_agree():
    parts = [sample(4).assign(g=0), sample(5, 3).assign(g=1)]
    groups, fits = fitted(JUMP, pd.concat(parts), by="g"), [fitted(JUMP, part) for part in parts]
    close(groups.pvalue["d"], [fit.test_threshold().pvalue for fit in fits])
    close(groups.tidy(0.6).conf_high, np.concatenate([fit.tidy(0.6).conf_high for fit in fits]))
    assert np.prod(fits[0].conf_int(0.6).loc["d"]) == 0
    assert pickle.loads(pickle.dumps(fits[0])).test_threshold() == fits[0].test_threshold()
    none, clear = (" ".join(str(fit).split()) for fit in fits)
    assert f"p = {fits[0].test_threshold().pvalue:.3g}" in none
    assert "whole range searched: c" in none
    assert "whole range" not in clear


def test_a_narrow_window_is_found_from_a_wide_one():
    rng = np.random.default_rng(10)
    q = rng.uniform(0, 10, 200)
    data = {"q": q, "y": 1.5 * ((q > 1) & (q < 2)) + rng.normal(size=200)}
    fit = jm.nls("y ~ a + d*(q > c)*(q < e)", data, {"a": 0, "d": 1, "c": 3, "e": 7})
    y = (data["y"] - data["y"].mean())[q.argsort()]
    sums, (low, high) = np.append(0, y.cumsum()), np.triu_indices(200, 1)
    close(fit.loss, y @ y - np.max((sums[high] - sums[low]) ** 2 / (high - low) / (1 - (high - low) / 200)))
    assert fit.pvalue["d"] < 0.01


def test_a_second_threshold_is_judged_given_the_first():
    data = sample(2, 3, 300)
    fit = fitted("y ~ a + b*x + d*(q > c) + f*(x > e)", data)
    assert max(fit.test_threshold().pvalue, fit.test_threshold("c").pvalue, fit.pvalue["d"]) < 0.001
    assert fit.pvalue["f"] >= fit.test_threshold("e").pvalue > 0.05
    with pytest.raises(ValueError, match="no threshold"):
        fitted("y ~ a + b*x", data).test_threshold()
