"""Print how often each 95% interval and band holds the truth, in seeded samples of 1,000 rows."""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
from scipy import signal, stats

import jaxmetrics as jm

N, CLUSTERS, DRAWS = 1000, 50, 999
GRID = np.arange(2, 19) / 20
SPREAD = {"heteroskedastic": 0.5}
"""The errors' standard deviation is `1 + SPREAD x`."""


def sample(rng, errors):
    """`y = 1 + x + u`, with `x` from 0 to 4 and normal errors."""
    g, h = np.arange(N) % CLUSTERS, np.arange(N) // 25
    z, u = rng.normal(size=(2, N))
    if errors == "clustered":
        z, u = ((v + rng.normal(size=CLUSTERS)[g]) / 2**0.5 for v in (z, u))
    if errors == "two-way":
        z, u = ((v + rng.normal(size=CLUSTERS)[g] + rng.normal(size=40)[h]) / 3**0.5 for v in (z, u))
    if errors == "AR(1)":
        z, u = signal.lfilter([0.75**0.5], [1, -0.5], [z, u])
    x = 4 * stats.norm.cdf(z)
    u = u * (1 + SPREAD.get(errors, 0) * x)
    return pd.DataFrame({"x": x, "u": u, "y": 1 + x + u, "g": g, "h": h, "q": rng.normal(size=N)})


def holds(interval, truth):
    return bool(np.all((interval["conf_low"] <= truth) & (truth <= interval["conf_high"])))


def slope(errors, tau):
    return 1 + SPREAD.get(errors, 0) * stats.norm.ppf(tau)


def wald(model, data, errors, **options):
    return holds(model("y ~ x", data, **options).conf_int().loc["x"], slope(errors, options.get("tau", 0.5)))


def fgls(structure, data, errors):
    return holds(jm.fgls("y ~ x", data, structure).conf_int().loc["x"], 1)


def bootstrap(model, data, errors, method=None, **options):
    draws = model("y ~ x", data, **options).bootstrap(
        DRAWS, progress=False, method=method, seed=int(1e6 * data.x[0])
    )
    return holds(draws.conf_int().loc["x"], 1)


def with_unit_effects(data, errors, **options):
    data = data.assign(unit=np.arange(N) // 10)
    fit = jm.quantreg("y ~ x + C(unit)", data.assign(y=data.y + np.sin(data.unit)), **options)
    return holds(fit.conf_int().loc["x"], slope(errors, options["tau"]))


def with_controls(data, errors, **options):
    controls = np.random.default_rng(int(1e9 * data.x[0])).normal(size=(N, 20))
    fit = jm.quantreg("y ~ .", pd.DataFrame(controls).add_prefix("z").join(data[["x", "y"]]), **options)
    return holds(fit.conf_int().loc["x"], slope(errors, options["tau"]))


def small_groups(size, data, errors, draws=False, **options):
    fit = jm.fgls("y ~ x", data, jm.Heteroskedastic(group=np.arange(N) // size), **options)
    return holds((fit.bootstrap(DRAWS, progress=False) if draws else fit).conf_int().loc["x"], 1)


def band(data, errors, **options):
    return holds(jm.quantreg("y ~ x", data, GRID, **options).bands("x"), slope(errors, GRID))


def constant(data, errors):
    return jm.quantreg("y ~ x", data, GRID).test_constant("x").pvalue > 0.05


def difference(data, errors, **options):
    interval = jm.quantreg("y ~ x", data, [0.25, 0.75], **options).difference(0.75, 0.25).loc["x"]
    return holds(interval, slope(errors, 0.75) - slope(errors, 0.25))


def prediction(kind, data, errors):
    fit = jm.ols("y ~ x", data[1:], vcov="HC1")
    return holds(fit.predict(data[:1], kind), data.y[0] if kind == "prediction" else 1 + data.x[0])


def turning_point(data, errors):
    fit = jm.ols("y ~ x + I(x^2)", data.assign(y=data.u - (data.x - 1.5) ** 2), vcov="HC1")
    return holds(vars(fit.delta(lambda b: -b["x"] / (2 * b["I(x^2)"]))), 1.5)


def average_slope(data, errors):
    fit = jm.ols("y ~ x + I(x^2)", data.assign(y=data.u + data.x**2), vcov="HC1")
    return holds(fit.slopes(), 2 * data.x.mean())


def curve(model, data, errors, draws=False, **options):
    fit = model(
        "y ~ a * exp(b * x)",
        data.assign(y=2 * np.exp(data.x / 2) + data.u),
        start={"a": 1, "b": 1},
        **options,
    )
    return holds((fit.bootstrap(DRAWS) if draws else fit).conf_int().loc["b"], 0.5)


def counts(data, errors, **options):
    """With more than Poisson's variance."""
    y = stats.poisson.ppf(stats.norm.cdf(data.q), np.exp(data.x / 2 + data.u / 2))
    return holds(jm.poisson("y ~ x", data.assign(y=y), **options).conf_int().loc["x"], 0.5)


def events(data, errors, **options):
    happened = stats.logistic.ppf(stats.norm.cdf(data.u)) < data.x - 2
    return holds(jm.logit("y ~ x", data.assign(y=happened), **options).conf_int().loc["x"], 1)


def threshold(data, errors, **options):
    data = data.assign(y=data.y + (1 + SPREAD.get(errors, 0)) * 0.2 * data.x * (data.q > 0.3))
    fit = jm.nls("y ~ a + b * x + d * x * (q > c)", data, dict.fromkeys("abcd", 0), **options)
    return holds(fit.conf_int().loc["c"], 0.3)


def no_threshold(jump, data, errors):
    data = data.assign(y=data.y + jump * (data.q > 0.3))
    return (
        jm.nls("y ~ a + b * x + d * (q > c)", data, dict.fromkeys("abcd", 0)).test_threshold().pvalue > 0.05
    )


def selection(double, data, errors, **options):
    """One of 200 controls drives the treatment, but moves the outcome too little for a LASSO to find."""
    rng = np.random.default_rng(int(1e9 * data.x[0]))
    controls = pd.DataFrame(rng.normal(size=(N, 200))).add_prefix("z")
    d = data.x + 1.5 * controls.z0
    frame = controls.assign(d=d, y=d + 0.15 * controls.z0 + controls.z1 + data.u)
    if double:
        return holds(
            jm.double_selection("y ~ .", frame, "d", **{k: data[v] for k, v in options.items()})
            .conf_int()
            .loc["d"],
            1,
        )
    lam = 1.1 * data.u.std() * stats.norm.ppf(1 - 0.1 / np.log(N) / 400) / N**0.5
    kept = jm.lasso("y ~ .", frame, lam, penalty_factor={"d": 0}).selected
    return holds(jm.ols(f"y ~ {' + '.join(kept)}", frame, vcov="HC1").conf_int().loc["d"], 1)


IID, HETERO, CLUSTERED, SERIAL = "iid", "heteroskedastic", "clustered", "AR(1)"
STUDIES = [
    ("OLS, iid", IID, partial(wald, jm.ols)),
    *((f"OLS, {kind}", HETERO, partial(wald, jm.ols, vcov=kind)) for kind in ("HC0", "HC1", "HC2", "HC3")),
    ("OLS, cluster", CLUSTERED, partial(wald, jm.ols, cluster="g")),
    ("OLS, two-way cluster", "two-way", partial(wald, jm.ols, cluster=["g", "h"])),
    ("OLS, HAC", SERIAL, partial(wald, jm.ols, vcov="HAC")),
    ("OLS, confidence interval of the mean", HETERO, partial(prediction, "confidence")),
    ("OLS, prediction interval", IID, partial(prediction, "prediction")),
    ("OLS, delta method", HETERO, turning_point),
    ("OLS, average slope", HETERO, average_slope),
    ("FGLS, log-linear variance", HETERO, partial(fgls, jm.Heteroskedastic("~ log(1 + x / 2)"))),
    ("FGLS, random effects", CLUSTERED, partial(fgls, jm.RandomEffects("g"))),
    ("FGLS, AR(1)", SERIAL, partial(fgls, jm.AR(1))),
    *((f"FGLS, a variance for every {size} rows", IID, partial(small_groups, size)) for size in (2, 5, 20)),
    ("FGLS, a variance for every 5 rows, iid, for contrast", IID, partial(small_groups, 5, vcov="iid")),
    ("NLS, iid", IID, partial(curve, jm.nls)),
    ("NLS, HC1", HETERO, partial(curve, jm.nls, vcov="HC1")),
    ("Poisson, overdispersed", IID, counts),
    ("Poisson, cluster", CLUSTERED, partial(counts, cluster="g")),
    ("logit", IID, events),
    ("Huber", HETERO, partial(wald, jm.huber)),
    ("Huber, cluster", CLUSTERED, partial(wald, jm.huber, cluster="g")),
    ("expectile 0.9", IID, partial(wald, jm.expectile, tau=0.9)),
    ("threshold", IID, threshold),
    ("threshold, HC1", HETERO, partial(threshold, vcov="HC1")),
    *(("test of no threshold, not rejected", errors, partial(no_threshold, 0)) for errors in (IID, HETERO)),
    *(
        (f"test of no threshold, a jump of {jump}, not rejected", IID, partial(no_threshold, jump))
        for jump in (0.2, 0.3)
    ),
    ("double selection", HETERO, partial(selection, True)),
    ("double selection, cluster", CLUSTERED, partial(selection, True, cluster="g")),
    ("single selection, for contrast", HETERO, partial(selection, False)),
    *(
        (f"quantile {tau}, {kind}", errors, partial(wald, jm.quantreg, tau=tau, vcov=kind))
        for kind, errors in [("nid", IID), ("nid", HETERO), ("ker", HETERO), ("iid", IID)]
        for tau in (0.1, 0.5)
    ),
    *(
        (f"quantile {tau}, cluster", CLUSTERED, partial(wald, jm.quantreg, tau=tau, cluster="g"))
        for tau in (0.1, 0.5)
    ),
    *(
        (f"quantile {tau}, {design}{kind}", IID, partial(study, tau=tau, vcov=vcov))
        for design, study in [("100 dummies", with_unit_effects), ("20 controls", with_controls)]
        for kind, vcov, taus in [("", None, (0.1, 0.5)), (", nid, for contrast", "nid", (0.1,))]
        for tau in taus
    ),
    ("nonlinear median", HETERO, partial(curve, jm.quantreg)),
    ("interquartile difference", HETERO, difference),
    ("interquartile difference, cluster", CLUSTERED, partial(difference, cluster="g")),
    ("uniform band", IID, band),
    ("uniform band", HETERO, band),
    ("uniform band, cluster", CLUSTERED, partial(band, cluster="g")),
    ("test of a constant effect, not rejected", IID, constant),
    *(
        (f"OLS, {m} bootstrap", HETERO, partial(bootstrap, jm.ols, method=m))
        for m in ("pairs", "exponential", "wild")
    ),
    *(
        (f"OLS, {m} bootstrap", CLUSTERED, partial(bootstrap, jm.ols, method=m, cluster="g"))
        for m in ("cluster", "wild-cluster")
    ),
    ("OLS, two-way cluster bootstrap", "two-way", partial(bootstrap, jm.ols, cluster=["g", "h"])),
    ("OLS, block bootstrap", SERIAL, partial(bootstrap, jm.ols, vcov="HAC")),
    (
        "FGLS, cluster bootstrap",
        CLUSTERED,
        partial(bootstrap, partial(jm.fgls, errors=jm.RandomEffects("g"))),
    ),
    ("FGLS, a variance for every 5 rows, bootstrap", IID, partial(small_groups, 5, draws=True)),
    ("NLS, pairs bootstrap", HETERO, partial(curve, jm.nls, draws=True)),
    ("median, pairs bootstrap", HETERO, partial(bootstrap, jm.quantreg)),
    ("median, cluster bootstrap", CLUSTERED, partial(bootstrap, jm.quantreg, cluster="g")),
]


def coverage(samples, seed, number):
    _, errors, study = STUDIES[number]
    return np.mean([study(sample(np.random.default_rng([seed, k]), errors), errors) for k in range(samples)])


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.coverage", description=__doc__)
    parser.add_argument("words", nargs="*", help="run the rows whose name has one of these (default: all)")
    parser.add_argument("--samples", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    chosen = [k for k, (name, *_) in enumerate(STUDIES) if any(word in name for word in args.words or [""])]
    print(f"{args.samples} samples: a standard error of {(0.0475 / args.samples) ** 0.5:.1%}\n")
    print("| interval | errors | coverage |\n| --- | --- | --- |")
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for k, share in zip(
            chosen, pool.map(partial(coverage, args.samples, args.seed), chosen), strict=True
        ):
            print(f"| {STUDIES[k][0]} | {STUDIES[k][1]} | {share:.1%} |", flush=True)


if __name__ == "__main__":
    main()
