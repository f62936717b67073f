"""Estimators on arrays: pure functions that work under `jax.jit`, `vmap`, `grad` and `jacfwd`."""

from jaxmetrics.core._fitting import ConvergenceWarning
from jaxmetrics.core.elastic_net import elastic_net, lasso
from jaxmetrics.core.nls import nls
from jaxmetrics.core.ols import ols
from jaxmetrics.core.quantreg import quantreg
from jaxmetrics.core.ridge import ridge
from jaxmetrics.core.solution import Solution
from jaxmetrics.solvers.status import Status

__all__ = [
    "ConvergenceWarning",
    "Solution",
    "Status",
    "elastic_net",
    "lasso",
    "nls",
    "ols",
    "quantreg",
    "ridge",
]
