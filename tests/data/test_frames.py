"""pandas, Polars and Arrow agree; labels are checked; and data that moves or leaks is caught."""

import decimal
import pickle
import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import dataset
from support import close, same_fit

import jaxmetrics as jm
from jaxmetrics.data import stream
from jaxmetrics.models.quantile import stream as quantile_stream

N = 120


@pytest.fixture
def data(rng):
    x, z, u = rng.normal(size=(3, N))
    k = np.arange(N)
    region = np.array(["north", "south", "west"])[k % 3]
    return pd.DataFrame({"y": x + u, "x": x, "z": z, "g": k // 4, "t": k % 4, "region": region})


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(stream, "_CHUNK_ELEMENTS", 2**7)


LABELS = {
    "text": lambda codes: pa.array([None if k is None else "cab"[k] for k in codes]),
    "view": lambda codes: LABELS["text"](codes).cast(pa.string_view()),
    "dictionary": lambda codes: pa.DictionaryArray.from_arrays(pa.array(codes, pa.uint8()), ["a", "b", "c"]),
    "long": lambda codes: pa.array([None if k is None else 2**62 + k for k in codes]),
    "unsigned": lambda codes: pa.array([None if k is None else 2**63 + k for k in codes], pa.uint64()),
    "decimal": lambda codes: pa.array([None if k is None else decimal.Decimal(10**25 + k) for k in codes]),
    "date": lambda codes: pa.array(codes, pa.int32()).cast(pa.date32()),
    "instant": lambda codes: pa.array(codes, pa.int64()).cast(pa.timestamp("ms", "Asia/Tokyo")),
    "flag": lambda codes: pa.array([None if k is None else k > 0 for k in codes]),
}


@pytest.mark.parametrize("kind", LABELS)
@given(seed=st.integers(0, 2**32 - 1), number=st.sampled_from(["int8", "int64", "float32", "float64"]))
def test_the_three_libraries_agree(kind, seed, number):
    rng = np.random.default_rng(seed)
    codes = [None if rng.random() < 0.1 else k for k in (rng.permutation(N) % 3).tolist()]
    x = pa.array(rng.integers(-99, 99, N).astype(number), mask=rng.random(N) < 0.1)
    table = pa.table({"y": rng.normal(size=N), "x": x, "label": LABELS[kind](codes)})
    numbered = table.drop_columns("label").to_pandas().assign(label=pd.array(codes, float))
    numbered["label"] = numbered.label.clip(upper=1 if kind == "flag" else 2)
    formula = "y ~ I(x^2) + C(label)"
    expected, names = jm.ols(formula, numbered, cluster="label"), set()
    frames = [table, pl.from_arrow(table), table.to_pandas(types_mapper=pd.ArrowDtype), table.to_pydict()]
    for frame in [*frames, dict(zip(table.column_names, table.columns, strict=True)), dataset.dataset(table)]:
        fit = jm.ols(formula, frame, cluster="label")
        close(
            [fit.loss, fit.nobs, fit.se["I(x^2)"]],
            [expected.loss, expected.nobs, expected.se["I(x^2)"]],
            1e-7,
        )
        names.add(tuple(fit.coef.index))
    assert len(names) == 1


@pytest.mark.parametrize(
    "ids",
    [
        lambda g: pl.Series([10**30 + k for k in g], dtype=pl.Int128),
        lambda g: pl.Series([None, *(2**60 + k for k in g[1:])]),
        lambda g: pa.array([None, *(2**60 + k for k in g[1:])]),
        lambda g: pd.array([None, *(2**60 + k for k in g[1:])]),
        lambda g: [None, *(2**60 + k for k in g[1:])],
        lambda g: np.ma.masked_array(2**60 + np.array(g), np.arange(N) == 0),
        lambda g: [decimal.Decimal(10**17 + k) for k in g],
    ],
)
def test_long_ids_given_by_value_stay_distinct(data, ids):
    fit = jm.ols("y ~ x", data, cluster=ids(data.g.tolist()))
    same_fit(fit, jm.ols("y ~ x", data[N - fit.nobs :], cluster="g"))


def test_the_order_of_levels_survives(data, tmp_path, small_chunks):
    data = data.astype({"region": pd.CategoricalDtype(["west", "north", "south"])}).sort_values("region")[
        ::-1
    ]
    data.to_parquet(tmp_path / "a.parquet", row_group_size=50)
    enum = pl.from_pandas(data).with_columns(
        pl.col.region.cast(str).cast(pl.Enum(["west", "north", "south"]))
    )
    for frame in (data, pa.Table.from_pandas(data), dataset.dataset(tmp_path), enum, enum.lazy()):
        assert list(jm.ols("y ~ region", frame).coef.index[1:]) == ["region[T.north]", "region[T.south]"]


@pytest.mark.parametrize("key", ["region", "t"])
@pytest.mark.parametrize("gaps", [slice(9), slice(90)])
def test_a_null_hive_partition_is_a_gap(data, tmp_path, key, gaps, small_chunks):
    data = data.convert_dtypes()
    data.loc[gaps, key] = None
    table = pa.Table.from_pandas(data)
    dataset.write_dataset(table, tmp_path, format="parquet", partitioning=[key], partitioning_flavor="hive")
    files = dataset.dataset(tmp_path, partitioning="hive")
    for frame in (files, files.to_table(), pl.scan_parquet(tmp_path, hive_partitioning=True)):
        same_fit(*(jm.ols("y ~ x + region + C(t)", rows, cluster=key) for rows in (frame, data)))


def test_dot_leaves_out_what_has_another_role(data):
    some = data[["y", "x", "z", "g"]].assign(z=data.z.abs())
    for errors, left in [
        (jm.RandomEffects("g"), ["x", "z"]),
        (jm.Heteroskedastic(group="g"), ["x", "z"]),
        (jm.Heteroskedastic("~ z.fillna(0)"), ["x", "g"]),
    ]:
        assert list(jm.fgls("y ~ .", some, errors).coef.index[1:]) == left
    assert list(jm.gls("y ~ .", some, "z").coef.index[1:]) == ["x", "g"]
    assert list(jm.ols("y ~ .", some, weights=some.z, cluster=some.g // 2).coef.index[1:]) == ["x", "g"]
    unnamed = pa.Table.from_pandas(some[some.y > 0])
    for table in (unnamed, dataset.dataset(unnamed), pl.from_arrow(unnamed)):
        assert list(jm.ols("y ~ .", table).coef.index[1:]) == ["x", "z", "g"]
    assert list(jm.ols("y ~ .", pa.Table.from_pandas(some.set_index("g"))).coef.index[1:]) == ["x", "z"]


SPELLINGS = ["côte ", " côte", "côte\u00a0", "\ufeffcôte", unicodedata.normalize("NFD", "côte")]


def respelt(data, other):
    return data.assign(region=data.region.replace("north", "côte").where(data.index != N - 3, other))


@pytest.mark.parametrize("other", [*SPELLINGS, "Côte"])
def test_two_spellings_of_a_category(data, other, small_chunks):
    data = respelt(data, other)
    for frame in (data, pl.from_pandas(data), pl.from_pandas(data).lazy()):
        with pytest.raises(
            ValueError, match=r"'region' has two spellings of one label, 'c.*' and '.*C\(region\)"
        ):
            jm.ols("y ~ region", frame)
    with pytest.raises(ValueError, match="two spellings"):
        jm.ols("y ~ I(region == 'côte')", data)
    assert len(jm.ols("y ~ C(region)", data).coef) == 4
    assert len(jm.ols("y ~ region", data.astype({"region": "category"})).coef) == 4


@pytest.mark.parametrize(
    "use",
    [
        lambda data: jm.ols("y ~ x", data, cluster="region"),
        lambda data: jm.ols("y ~ x", pl.from_pandas(data).lazy(), cluster="region"),
        lambda data: jm.ols("y ~ 1", data, by="region"),
        lambda data: jm.ols("y ~ x", data, vcov="HAC", unit="region"),
        lambda data: jm.ols("y ~ lag(x)", data, time=np.arange(N) // 3, unit="region"),
        lambda data: jm.fgls("y ~ x", data, jm.RandomEffects("region")),
        lambda data: jm.ridge("y ~ x", data, cv=2, groups="region"),
    ],
)
def test_two_spellings_of_a_group(data, use, small_chunks):
    with pytest.raises(ValueError, match="'region' has two spellings of one label, 'côte' and 'côte '"):
        use(respelt(data, "côte "))
    assert use(respelt(data, "Côte")).coef.notna().all(axis=None)
    assert use(respelt(data, "côte ").astype({"region": "category"})).coef.notna().all(axis=None)


def test_options_are_copied(data):
    lam, taus, ids, knots, variances = (
        np.array([0.1]),
        [0.3, 0.6],
        data.g.to_numpy(copy=True),
        [0.0],
        np.ones(N),
    )
    uses = [
        (jm.lasso("y ~ x", data, lam, by="region"), lambda fit: fit["west"].coef),
        (jm.quantreg("y ~ x", data, taus, cluster=ids), lambda fit: fit[0.3].bootstrap(5).draws),
        (jm.ols("y ~ x", data).with_vcov(cluster=ids), lambda fit: fit.bootstrap(5).draws),
        (jm.fgls("y ~ x", data, jm.RandomEffects(ids)), lambda fit: fit.bootstrap(5).draws),
        (jm.gls("y ~ z", data, variances), lambda fit: fit.sign_flip("z").after),
        (jm.ols("y ~ maximum(x, knots)", data), lambda fit: fit.predict(data)),
    ]
    before = [use(fit) for fit, use in uses]
    lam[0], taus[0], ids[:60], knots[0], variances[:60] = 500, 0.9, 0, 1.0, 9
    for (fit, use), expected in zip(uses, before, strict=True):
        close(use(fit), expected)


def test_a_file_that_is_rewritten(data, tmp_path):
    data.to_parquet(path := tmp_path / "a.parquet")
    fits = [jm.ols("y ~ x + region", pl.scan_parquet(path)), jm.ols("y ~ x + region", dataset.dataset(path))]
    for changed in (
        data.assign(y=-data.y),
        data.assign(y=data.y.to_numpy()[::-1]),
        data.assign(region="west"),
    ):
        changed.to_parquet(path)
        with pytest.raises(ValueError, match="the data changed between passes"):
            fits[0].with_vcov("HC1")
        with pytest.raises(ValueError, match="the data changed between passes"):
            _ = fits[0].resid


def test_rows_that_come_in_another_order_each_time(data, rng, small_chunks, monkeypatch):
    lazy = pl.from_pandas(data).lazy().map_batches(lambda rows: rows[rng.permutation(len(rows))])
    for options in ({"vcov": "HC3"}, {"cluster": "g"}):
        same_fit(fit := jm.ols("y ~ x + region", lazy, **options), jm.ols("y ~ x + region", data, **options))
    close(jm.quantreg("y ~ x", lazy).coef, jm.quantreg("y ~ x", data).coef)
    monkeypatch.setattr(quantile_stream, "_SUBSAMPLE_ELEMENTS", 1)
    for refused in (lambda: fit.resid, lambda: jm.quantreg("y ~ x", lazy)):
        with pytest.raises(ValueError, match="another order"):
            refused()


FITS = {
    "ols": lambda data: jm.ols("y ~ x + region", data, cluster="g"),
    "quantiles": lambda data: jm.quantreg("y ~ x", data, [0.3, 0.6]),
    "lasso": lambda data: jm.lasso("y ~ x + z", data, cv=3),
}
IN_MEMORY = {
    "lags": lambda data: jm.fgls("y ~ lag(x)", data, jm.AR(1, "t", "g")),
    "groups": lambda data: jm.ols("cbind(y, z) ~ x", data, by="region"),
    "nls": lambda data: jm.nls("y ~ a * exp(b * x)", data, {"a": 1, "b": 0.5}),
    "network": lambda data: jm.neural_net("y ~ x", data, 2),
}
EAGER = {"pandas": lambda data: data, "polars": pl.from_pandas, "arrow": pa.Table.from_pandas}
LAZY = {
    "lazy": lambda d: pl.from_pandas(d).lazy(),
    "dataset": lambda d: dataset.dataset(pa.Table.from_pandas(d)),
}


@pytest.mark.parametrize(
    ("model", "kept_as"),
    [
        *((model, kept) for model in FITS | IN_MEMORY for kept in EAGER),
        *((m, kept) for m in FITS for kept in LAZY),
    ],
)
def test_a_pickle_holds_only_the_columns_that_the_fit_uses(data, model, kept_as):
    fit = (FITS | IN_MEMORY)[model]((EAGER | LAZY)[kept_as](data.assign(remark="a private note")))
    stored = pickle.dumps(fit)
    assert b"private note" not in stored
    assert b"remark" not in stored
    close(pickle.loads(stored).resid, fit.resid)


def test_a_column_that_one_covariance_uses_stays_out_of_anothers_pickle(data):
    fit = jm.ols("y ~ x", data)
    clustered = fit.with_vcov(cluster="region")
    assert b"north" not in pickle.dumps(fit)
    close(pickle.loads(pickle.dumps(clustered)).bootstrap(9).draws, clustered.bootstrap(9).draws)
    with pytest.raises(ValueError, match="A pickled fit keeps only the columns that it uses"):
        pickle.loads(pickle.dumps(fit)).with_vcov(cluster="region")
