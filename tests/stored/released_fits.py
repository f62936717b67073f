"""Fits of every kind, and what each can do. Run under 0.1.0, this wrote `fits-0.1.0.pickle.xz`."""

import lzma
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

import jaxmetrics as jm

STORED = Path(__file__).with_name("fits-0.1.0.pickle.xz")
CONTRASTS = [[1, 0], [0, 1], [-1, -1]]
TAUS = [0.25, 0.6]


def rows():
    x, z, u = np.random.default_rng(1).normal(size=(3, 90))
    k = np.arange(90)
    labels = {"kind": np.array(["a", "b", "c"])[k % 3], "firm": k // 15, "year": 2000 + k % 15, "t": k}
    return pd.DataFrame({"y": 1 + x + u, "y2": z + u, "x": x, "z": z, "w": 1.0 + k % 4} | labels)


def fits(data):
    formula = "y ~ x + scale(z) + kind"
    return {
        "ols": jm.ols(formula, data, weights="w", cluster="firm"),
        "polars": jm.ols(formula, pl.from_pandas(data), vcov="HC3"),
        "arrow": jm.ols("y ~ bs(x, df=4) + I((z > 0) & (x > 0))", pa.Table.from_pandas(data)),
        "lazy": jm.ols("y ~ x + kind", pl.from_pandas(data).lazy(), vcov="HC1"),
        "lazy quantiles": jm.quantreg("y ~ x", pl.from_pandas(data).lazy(), TAUS),
        "hac": jm.ols(formula, data, vcov="HAC", time="year", unit="firm"),
        "lag": jm.ols("y ~ lag(x) + I(z - lag(z, 2)) + I(x.diff(3))", data),
        "collinear": jm.ols("y ~ x + I(2 * x) + kind", data),
        "contrasts": jm.ols("y ~ 0 + C(kind, CONTRASTS)", data),
        "gls": jm.gls(formula, data, "w"),
        "ar": jm.fgls(formula, data, jm.AR(1, "year", "firm")),
        "variances": jm.fgls(formula, data, jm.Heteroskedastic(group="firm")),
        "log variance": jm.fgls(formula, data, jm.Heteroskedastic("~ w")),
        "random effects": jm.fgls(formula, data, jm.RandomEffects("firm")),
        "nls": jm.nls("y ~ a * exp(b * x)", data, {"a": 1, "b": 0.5}),
        "threshold": jm.nls("y ~ a + b * (x > c)", data, {"a": 0, "b": 1, "c": 0}),
        "network": jm.neural_net("y ~ x + z", data, 2),
        "lasso": jm.lasso(formula, data, cv=3),
        "adaptive": jm.lasso(formula, data, 0.01, adaptive=True),
        "double selection": jm.double_selection(formula, data, "x"),
        "median": jm.quantreg(formula, data, cluster="firm"),
        "quantiles": jm.quantreg("y ~ x + z", data, TAUS),
        "kernel": jm.quantreg("y ~ x + z", data, TAUS, vcov="ker"),
        "penalised quantile": jm.quantreg("y ~ x + z", data, 0.41, lam=0.01),
        "nonlinear quantile": jm.quantreg("y ~ a * exp(b * x)", data, start={"a": 1, "b": 0.5}),
        "groups": jm.ols("cbind(y, y2) ~ x + kind", data, by="firm"),
        "quantiles by group": jm.quantreg("y ~ x", data, TAUS, by="kind"),
        "lasso by group": jm.lasso("y ~ x + z", data, cv=3, by="kind"),
    }


USES = {
    "coef": lambda fit: fit.coef,
    "se": lambda fit: fit.se,
    "intervals": lambda fit: fit.conf_int(),
    "resid": lambda fit: fit.resid,
    "predict": lambda fit: fit.predict(rows()[5:40]),
    "slopes": lambda fit: fit.slopes(),
    "test": lambda fit: fit.test("x = 0").pvalue,
    "robust": lambda fit: fit.with_vcov("HC1").se,
    "another column": lambda fit: (
        fit.with_vcov("nid" if hasattr(fit, "pseudo_r2") else None, cluster="year").se
    ),
    "influence": lambda fit: fit.influence(),
    "draws": lambda fit: fit.bootstrap(4).draws.shape,
    "members": lambda fit: [one.coef.iloc[1] for one in fit],
    "summary": lambda fit: len(str(fit.summary())) > 0,
    "table": lambda fit: len(jm.table(fit).to_latex()) > 0,
}


def results(fit):
    """Of the uses that the fit allows."""
    found = {}
    for name, use in USES.items():
        try:
            found[name] = np.asarray(use(fit), float).tolist()
        except (AttributeError, TypeError, ValueError):
            continue
    return found


if __name__ == "__main__":
    assert jm.__version__ == "0.1.0"
    stored = {name: (pickle.dumps(fit), results(fit)) for name, fit in fits(rows()).items()}
    STORED.write_bytes(lzma.compress(pickle.dumps(stored)))
