"""The work to time, with its peer and the ratios that we aim at."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks import checks, datasets
from benchmarks.datasets import PERCENTILES


class Row(NamedTuple):
    title: str
    make: Callable
    ours: str
    peer: str
    """A function in `contenders`, or after `R:` an entry in `peers.R`."""
    check: Callable
    least: float | None = None
    """The ratio below which the run fails."""
    target: float | None = None


def _quantiles(title, make, peer="R:pfnb", *, least, target):
    return Row(title, make, "quantreg", peer, checks.quantile_loss, least, target)


def _bootstrap(title, ours, peer, target, **shape):
    return Row(
        title, partial(datasets.linear, **shape), ours, peer, checks.same_standard_errors, target=target
    )


def _path(title, ours, peer, check, *ratios, n, p):
    return Row(f"{title}, n={n:,}, p={p:,}", partial(datasets.sparse, n=n, p=p), ours, peer, check, *ratios)


ROWS = {
    "quantiles-large": _quantiles(
        "99 quantiles, n=50,000, p=20",
        partial(datasets.linear, n=50_000, p=20, tau=PERCENTILES),
        least=6,
        target=12,
    ),
    "quantiles-small": _quantiles(
        "99 quantiles, n=5,000, p=10",
        partial(datasets.linear, n=5_000, p=10, tau=PERCENTILES),
        least=5,
        target=10,
    ),
    "quantiles-wages": _quantiles("99 quantiles, CPS1988 wages", datasets.wages, least=5, target=10),
    "quantiles-untidy": _quantiles(
        "49 quantiles, untidy columns, n=21,000, p=13",
        lambda rng: datasets.untidy(rng, 21_000, 13) | {"tau": PERCENTILES[1::2]},
        least=2,
        target=None,
    ),
    "quantiles-counts": _quantiles(
        "49 quantiles, counts on dummies, n=20,000, p=12",
        partial(datasets.counts, n=20_000, p=12, tau=PERCENTILES[1::2]),
        "R:fnb",  # pfnb crashes here
        least=2,
        target=None,
    ),
    "median": _quantiles(
        "median, n=1,000,000, p=10",
        partial(datasets.linear, n=1_000_000, p=10, tau=0.5),
        "R:pfn",
        least=3,
        target=6,
    ),
    "median-draws": _bootstrap(
        "median, 500 draws, n=5,000, p=10",
        "quantreg_bootstrap",
        "R:pxy",
        6,
        n=5_000,
        p=10,
        tau=0.5,
        draws=500,
    ),
    "decile-draws": _bootstrap(
        "9 quantiles x 1,000 draws, n=500, p=5",
        *("quantreg_bootstrap", "R:xy", 2),
        **{"n": 500, "p": 5, "tau": np.arange(1, 10) / 10, "draws": 1000},
    ),
    "quantiles-errors": Row(
        "19 quantiles from a formula with nid errors, n=50,000, p=10",
        partial(datasets.linear, n=50_000, p=10, tau=np.arange(1, 20) / 20),
        *("quantreg_errors", "R:nid", checks.within_peers_tolerance),
    ),
    "peaks": Row(
        "10,000 Gaussian peaks, 100 points",
        *(partial(datasets.peaks, count=10_000, n=100), "nls", "optimistix_lm", checks.peak_loss, 4, 8),
    ),
    "lasso-wide": _path("LASSO path", "lasso", "R:glmnet_tight", checks.lasso_kkt, 2, 4, n=500, p=5_000),
    "lasso-correlated": Row(
        "LASSO path, correlation 0.9, n=300, p=8,000",
        *(
            partial(datasets.sparse, n=300, p=8_000, correlation=0.9),
            "lasso",
            "R:glmnet_tight",
            checks.lasso_kkt,
            2,
        ),
    ),
    "lasso-wide-loose": _path("LASSO path", "lasso", "R:glmnet_default", checks.lasso_kkt, n=500, p=5_000),
    "lasso-wide-adelie": _path("LASSO path", "lasso", "adelie_tight", checks.lasso_kkt, 2, 4, n=500, p=5_000),
    "lasso-wide-adelie-loose": _path(
        "LASSO path", "lasso", "adelie_default", checks.lasso_kkt, n=500, p=5_000
    ),
    "lasso-tall": _path("LASSO path", "lasso", "sklearn_lasso", checks.lasso_kkt, 0.6, 1, n=10_000, p=1_000),
    **{
        f"cv-{name}": _path(
            "LASSO, 10-fold CV",
            "lasso_cv",
            "sklearn_lasso_cv",
            checks.held_out_error,
            None,
            target,
            n=n,
            p=p,
        )
        for name, n, p, target in [("square", 10_000, 1_000, 3), ("tall", 100_000, 100, 10)]
    },
    **{
        f"decay-{peer}": Row(
            "one curve from a formula, n=1,000,000",
            *(
                partial(datasets.decay, n=1_000_000),
                "decay",
                f"{peer}_decay",
                checks.within_peers_tolerance,
                None,
                3,
            ),
        )
        for peer in ("scipy", "nlsq")
    },
    **{
        f"network-{name}-{peer}": Row(
            f"network, {title}", make, "network", f"mlp_{peer}", checks.test_error, None, 3
        )
        for name, title, make in [
            ("friedman", "Friedman 1, n=5,000", partial(datasets.friedman, n=5_000)),
            ("wages", "CPS1988 wages, n=14,078", datasets.wage_halves),
        ]
        for peer in ("default", "same_size")
    },
    **{
        ours.replace("_", "-"): Row(
            f"{title}, n=1,000,000, p=10",
            partial(make, n=10**6, p=10),
            ours,
            peer,
            checks.within_peers_tolerance,
            target=target,
        )
        for title, make, ours, peer, target in [
            ("Poisson", partial(datasets.events, counts=True), "poisson", "sklearn_poisson", 3),
            (
                "a user's Poisson loss from a formula",
                partial(datasets.events, counts=True),
                "own_poisson",
                "sklearn_poisson",
                None,
            ),
            ("logit", datasets.events, "logit", "sklearn_logit", 3),
            ("Huber", datasets.linear, "huber", "R:rlm", 8),
        ]
    },
    "prais": Row(
        "Prais-Winsten, n=100,000, p=20",
        *(
            partial(datasets.serial, n=100_000, p=20),
            "prais",
            "R:prais",
            checks.same_values,
            None,
            5,
        ),
    ),
    "ridge": _path("ridge path", "ridge", "sklearn_ridge", checks.same_values, n=10_000, p=1_000),
    "ols": Row(
        "OLS, n=1,000,000, p=20",
        *(partial(datasets.linear, n=1_000_000, p=20), "ols", "numpy_lstsq", checks.same_values),
    ),
    "formula-large": Row(
        "OLS from a formula, clustered, n=1,000,000, p=20",
        partial(datasets.clustered, n=1_000_000, p=20, clusters=1000),
        *("ols_clustered", "R:fixest", checks.same_values, None, 2),
    ),
    "formula-small": Row(
        "OLS from a formula, clustered, n=500, p=5",
        *(
            partial(datasets.clustered, n=500, p=5, clusters=30),
            "ols_clustered",
            "R:fixest",
            checks.same_values,
        ),
    ),
    "formula-hac": Row(
        "OLS from a formula, HAC with 20 lags, n=100,000, p=10",
        *(
            partial(datasets.linear, n=100_000, p=10, lags=20),
            "ols_hac",
            "statsmodels_hac",
            checks.same_values,
        ),
    ),
    "ols-groups": Row(
        "OLS by group, 1,000 groups of 100 rows, p=5",
        partial(datasets.grouped, groups=1000, rows=100, p=5),
        *("ols_by_group", "R:split", checks.same_values, 20, 100),
    ),
    "median-groups": Row(
        "median with nid errors by group, 1,000 groups of 100 rows, p=5",
        partial(datasets.grouped, groups=1000, rows=100, p=5, tau=0.5),
        *("quantreg_by_group", "R:rq_loop", checks.same_values, None, 2),
    ),
    "script": Row(
        "a script that prints the wage equation",
        *(lambda rng: {}, "script", "statsmodels_script", checks.same_values, None, 0.8),
    ),
    "ols-draws": _bootstrap(
        "OLS, 1,000 draws, n=10,000, p=10", "ols_bootstrap", "R:vcovBS", 20, n=10_000, p=10, draws=1000
    ),
}
