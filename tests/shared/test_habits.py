"""What a user takes for granted of every model: pickling, threads, untouched inputs, steady memory."""

import gc
import inspect
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import psutil
import pytest
from support import close, every_estimator, regression, rising_variances

import jaxmetrics as jm
from jaxmetrics import core
from jaxmetrics.runtime import memory

FORMULA = "y ~ x + scale(z) + kind"
MODELS = {
    "ols": lambda data, formula=FORMULA, **options: jm.ols(formula, data, **options),
    "gls": lambda data, formula=FORMULA: jm.gls(formula, data, jm.Omega(rising_variances, 0.5)),
    "fgls": lambda data, formula=FORMULA: jm.fgls(formula, data, jm.AR(1)),
    "nls": lambda data, formula="y ~ x", **options: jm.nls(
        f"{formula} * b + a", data, {"a": 0, "b": 1}, **options
    ),
    "neural_net": lambda data, formula=FORMULA, **options: jm.neural_net(formula, data, 2, **options),
    "ridge": lambda data, formula=FORMULA, **options: jm.ridge(formula, data, 0.1, **options),
    "quantreg": lambda data, formula=FORMULA, **options: jm.quantreg(formula, data, [0.3, 0.6], **options),
    "double_selection": lambda data, formula=FORMULA, **options: jm.double_selection(
        formula, data, "x", **options
    ),
    "by": lambda data, formula=FORMULA, **options: jm.ols(formula, data, by="half", **options),
}


@pytest.fixture
def data(rng):
    X, y = regression(rng)
    return pd.DataFrame(
        {"y": y, "x": X[:, 1], "z": X[:, 2], "kind": ["a", "b"] * 30, "half": np.arange(60) // 30}
    )


def test_fits_leave_their_data_alone_and_predict_in_a_new_process(data, tmp_path):
    before = data.copy()
    fits = {name: model(data) for name, model in MODELS.items()}
    expected = {name: fit.predict(data[::7]) for name, fit in fits.items()}
    pd.testing.assert_frame_equal(data, before)
    (path := tmp_path / "fits").write_bytes(pickle.dumps((fits, data[::7])))
    script = (
        "import pathlib, pickle, sys; path = pathlib.Path(sys.argv[1]);"
        "fits, new = pickle.loads(path.read_bytes());"
        "path.write_bytes(pickle.dumps({k: (fit.predict(new), repr(fit)) for k, fit in fits.items()}))"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True, cwd=Path(__file__).parents[1])
    for name, (predicted, summary) in pickle.loads(path.read_bytes()).items():
        close(predicted, expected[name], 1e-12)
        assert summary == repr(fits[name])


@every_estimator
def test_arrays_may_be_read_only(fit, rng):
    arrays = (*regression(rng), np.arange(60.0))
    arrays[1][0] = np.nan
    for array in arrays:
        array.flags.writeable = False
    assert fit(*arrays).converged.all()


def test_threads_get_their_own_answers(data):
    jobs = [
        (name, data.assign(y=data.y + k * data.x))
        for k in range(6)
        for name in ("ols", "nls", "ridge", "quantreg", "by")
    ]

    def coef(job):
        return MODELS[job[0]](job[1]).coef

    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(coef, jobs))
    for job, found in zip(jobs, together, strict=True):
        close(found, coef(job), 1e-12)


def test_a_thousand_fits_do_not_grow_memory(data, rng):
    def fit_many(rounds):
        for _ in range(rounds):
            new = data.assign(y=data.y + rng.normal(size=60))
            for name in ("ols", "nls", "ridge"):
                MODELS[name](new)
            core.nls(lambda b, x: b * x, 1.0, new.x.to_numpy(), new.y.to_numpy())
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    fit_many(2)
    tracemalloc.start()
    try:
        settled = fit_many(20)
        assert fit_many(250) - settled < 200_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", MODELS)
def test_models_share_their_errors(data, name):
    faults = {
        "no rows are left of 60": data.assign(x=np.nan),
        "x is infinite or undefined in 1 of 60 rows": data.assign(x=data.x.mask(data.index == 3, np.inf)),
        "'x' holds numbers as text, such as '1,5'": data.assign(x=["1,5", *map(str, range(59))]),
        "nearest is 'xx'": data.rename(columns={"x": "xx"}),
    }
    for message, faulty in faults.items():
        with pytest.raises(ValueError, match=message):
            MODELS[name](faulty)
    if "options" in inspect.signature(MODELS[name]).parameters:
        with pytest.raises(ValueError, match="the weights 'z' are negative"):
            MODELS[name](data, weights="z")


def test_what_cannot_fit_in_memory_is_refused_with_its_size_and_cause():
    n = 10**6
    data = {"y": np.zeros(n), "id": np.arange(n)}
    for model in (jm.ols, jm.lasso, jm.quantreg):
        with pytest.raises(
            MemoryError, match=r"needs about [\d,]+ GB.*C\(id\) alone makes 1,000,000 columns"
        ):
            model("y ~ C(id)", data)
    for omega in (np.broadcast_to(1.0, (n, n)), jm.Omega(lambda scale: scale * jnp.eye(n), 1.0)):
        with pytest.raises(MemoryError, match="a dense Omega on 1,000,000 rows needs about 32,000 GB"):
            jm.gls("y ~ id", data, omega)


@pytest.mark.parametrize(
    ("groups", "limit"),
    [("0::/jobs/7", "jobs/memory.max"), ("4:memory:/7", "memory/7/memory.limit_in_bytes")],
)
def test_the_memory_that_counts_is_what_the_process_may_use(tmp_path, monkeypatch, groups, limit):
    (tmp_path / "own").write_text(groups)
    (tmp_path / limit).parent.mkdir(parents=True)
    (tmp_path / limit).write_text(str(psutil.Process().memory_info().rss + 5 * 10**8))
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    with pytest.raises(MemoryError, match=r"this process may take 0\.\d GB more"):
        jm.ols("y ~ C(id)", {"y": np.zeros(10**5), "id": np.arange(10**5) % 1000})


@pytest.mark.jax_only
def test_a_forked_worker_raises_where_it_would_hang():
    script = """
import multiprocessing, jaxmetrics as jm
data = {"y": [1.0, 3, 2, 5, 4, 7], "x": [0.0, 1, 2, 3, 4, 5], "g": [0, 0, 0, 1, 1, 1]}
jm.use_backend("jax")
def attempt(call):
    try:
        return type(eval(call)).__name__
    except RuntimeError as error:
        return "spawn" in str(error)
calls = ["jm.ols('y ~ x', data)", "jm.ols('y ~ x', data, by='g')", "jm.quantreg('y ~ x', data)"]
calls += ["jm.lasso('y ~ x', data, 0.1)", "jm.nls('y ~ b * x', data, {'b': 1})"]
for _ in range(2):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(*pool.map_async(attempt, calls).get(100))
    attempt(calls[1])
"""
    printed = subprocess.check_output([sys.executable, "-W", "ignore", "-c", script], text=True).splitlines()
    assert printed == ["LinearFit Grouped QuantileFit PenalizedFit NonlinearFit", "LinearFit" + " True" * 4]


def test_a_missing_extra_gives_the_install_command(data, monkeypatch):
    monkeypatch.delitem(sys.modules, "jaxmetrics.sklearn", raising=False)
    for name in ("matplotlib", "sklearn.base"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        jm.ols(FORMULA, data).plot()
    with pytest.raises(ImportError, match="pip install scikit-learn"):
        __import__("jaxmetrics.sklearn")
