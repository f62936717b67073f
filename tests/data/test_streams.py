"""Data that is read in batches gives the answer of the same data in memory."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import dataset
from support import check_loss, close, highs_loss, same_fit

import jaxmetrics as jm
from jaxmetrics.data import stream
from jaxmetrics.models.quantile import stream as quantile_stream

FORMULA = "y ~ x + log(size) + kind"
N = 6000


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(stream, "_CHUNK_ELEMENTS", 2**14)
    monkeypatch.setattr(quantile_stream, "_SUBSAMPLE_ELEMENTS", 2**13)


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(3)
    x, size, kind = (
        rng.normal(size=N) + 2000,
        rng.lognormal(size=N),
        rng.choice(["mid", "top"], N).astype(object),
    )
    kind[-9:], kind[50] = "base", None  # the base level comes last of all
    y = x + np.log(size) + (kind == "top") + rng.standard_t(3, N) * (1 + size / 3)
    x[1000:3100] = np.nan  # a whole batch has no rows to use
    columns = {"w": rng.integers(0, 4, N), "firm": rng.integers(300, size=N), "year": np.arange(N) // 400}
    return pd.DataFrame({"y": y, "x": x, "size": size, "kind": kind} | columns)


@pytest.fixture(scope="module")
def parquet(frame, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parquet")
    for part in range(3):
        frame[2000 * part : 2000 * (part + 1)].to_parquet(folder / f"{part}.parquet", row_group_size=700)
    return dataset.dataset(folder)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"vcov": "HC3", "weights": "w"},
        {"cluster": "firm", "freq_weights": "w"},
        {"cluster": ["firm", "year"]},
    ],
    ids=str,
)
def test_least_squares(frame, parquet, options):
    expected = jm.ols(FORMULA, frame, **options)
    for data in (parquet, pl.scan_parquet(parquet.files)):
        fit = jm.ols(FORMULA, data, **options)
        same_fit(fit, expected)
        assert repr(fit) == repr(expected)


def test_a_streamed_fit_goes_back_to_the_data_on_request(frame, parquet):
    fit, expected = pickle.loads(pickle.dumps(jm.ols(FORMULA, parquet))), jm.ols(FORMULA, frame)
    pd.testing.assert_series_equal(fit.resid, expected.resid, atol=1e-9, check_index_type=False)
    close(fit.fitted, expected.fitted)
    same_fit(fit.with_vcov(cluster="year"), expected.with_vcov(cluster="year"))
    close(fit.predict(frame[-20:], "prediction"), expected.predict(frame[-20:], "prediction"))
    close(fit.vif(), expected.vif())
    close(fit.omitted("kind").short, expected.omitted("kind").short)
    needing_rows = [
        fit.bootstrap,
        fit.influence,
        fit.slopes,
        fit.plot,
        fit.reset,
        fit.white,
        fit.durbin_watson,
    ]
    for method in [*needing_rows, lambda: fit.with_vcov("HAC"), lambda: expected.compare(fit)]:
        with pytest.raises(ValueError, match="needs the rows in memory"):
            method()


def test_collinear_and_constant_columns(frame):
    more = frame.assign(twice=2 * frame.x, same=0.1)
    formula, data = "y ~ 0 + x + twice + kind + same", pl.from_pandas(more).lazy()
    fit, expected = jm.ols(formula, data), jm.ols(formula, more)
    assert fit.dropped == expected.dropped == ["twice", "same"]
    close([*fit.se, fit.r2], [*expected.se, expected.r2])
    assert jm.ridge("y ~ x + same", data, 0.1).coef["same"] == 0


@pytest.mark.parametrize(
    "options",
    [{"weights": "w", "seed": 5}, {"groups": "firm", "refit": True}, {"select": "bic", "adaptive": True}],
    ids=str,
)
def test_lasso_with_its_penalty_chosen(frame, parquet, options):
    fit, expected = (jm.lasso(FORMULA, data, **options) for data in (parquet, frame))
    close(fit.path, expected.path, 1e-6, 1e-9)
    close(
        [*fit.coef, fit.lam, fit.loss, fit.r2],
        [*expected.coef, expected.lam, expected.loss, expected.r2],
        1e-7,
    )
    assert repr(fit) == repr(expected)


def test_ridge_forward_in_time(frame, parquet):
    close(*(jm.ridge(FORMULA, data, time="year", cv=4).cv for data in (parquet, frame)))


def test_quantiles_with_their_errors(frame, parquet):
    fit, expected = (jm.quantreg(FORMULA, data, [0.13, 0.52], weights="w") for data in (parquet, frame))
    for name in ("coef", "se", "loss", "pseudo_r2"):
        close(getattr(fit, name), getattr(expected, name), 1e-7)
    close(fit.resid, expected.resid, atol=1e-7)
    assert repr(fit) == repr(expected)


@pytest.mark.parametrize("outcome", ["mostly zero", "whole numbers", "unequal spreads", "sorted"])
def test_hard_quantiles_reach_the_least_loss(rng, outcome):
    X = np.column_stack(
        [np.ones(N), rng.normal(size=N), rng.random(N) < 0.5, rng.normal(size=N), rng.random(N) < 0.002]
    )
    noise = rng.normal(size=N)
    y = {
        "mostly zero": np.maximum(noise + X[:, 1] / 9 - 0.9, 0),
        "whole numbers": 1e6 + np.round(noise + X[:, 2]),
        "unequal spreads": noise * 1e4 ** X[:, 2],
        "sorted": np.sort(noise) ** 3,
    }[outcome]
    table = pa.table({"y": y} | {f"x{k}": X[:, k] for k in range(1, 5)})
    fit = jm.quantreg("y ~ .", dataset.dataset(table), 0.4)
    assert fit.converged
    close([fit.loss, check_loss(X, y, fit.coef, 0.4)], highs_loss(X, y - np.median(y), 0.4))


@pytest.mark.parametrize(
    "term",
    [
        "scale(x)",
        "poly(x, 2)",
        "bs(size, df=4)",
        "I(x - x.min())",
        "x.rank()",
        "lag(x)",
        "pd.qcut(x, 3)",
        "x.fillna(x.mean())",
    ],
)
def test_a_term_that_needs_the_whole_column_is_refused_by_name(parquet, term):
    with pytest.raises(ValueError, match="needs the whole column") as raised:
        jm.ols(f"y ~ {term}", parquet)
    assert str(raised.value).startswith(term)


def test_faults_in_a_stream_name_their_cause(frame, parquet):
    lazy = pl.from_pandas(frame.assign(size=frame["size"].mask(frame.index == 5000, 0))).lazy()
    with pytest.raises(ValueError, match=r"log\(size\) is infinite.*in rows 4,096 to 5,999"):
        jm.ols("y ~ log(size)", lazy)
    with pytest.raises(ValueError, match="no column 'sise'; the nearest is 'size'"):
        jm.ols("y ~ sise", parquet)
    with pytest.raises(ValueError, match="no rows are left of 100: 100 with missing values"):
        jm.ols("y ~ x", lazy[1000:1100])
    with pytest.raises(ValueError, match="collect the data first"):
        jm.ols("y ~ x", lazy, by="year")
    with pytest.raises(TypeError, match="needs the rows in memory"):
        jm.nls("y ~ a * x", lazy, {"a": 1})
