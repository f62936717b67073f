"""Estimators on arrays: pure functions that work under `jax.jit`, `vmap`, `grad` and `jacfwd`."""

from jaxmetrics.core._fitting import ConvergenceWarning
from jaxmetrics.core.cross_validate import CrossValidation, cross_validate, penalty_grid
from jaxmetrics.core.elastic_net import elastic_net, lasso
from jaxmetrics.core.errors.autoregressive import AR
from jaxmetrics.core.errors.heteroskedastic import Heteroskedastic
from jaxmetrics.core.errors.likelihood import Omega
from jaxmetrics.core.errors.random_effects import RandomEffects
from jaxmetrics.core.errors.structure import ErrorStructure
from jaxmetrics.core.gls import fgls, gls
from jaxmetrics.core.multistart import nls_multistart
from jaxmetrics.core.nls import nls
from jaxmetrics.core.ols import ols
from jaxmetrics.core.quantreg import quantreg
from jaxmetrics.core.quantreg_lasso import quantreg_lasso
from jaxmetrics.core.ridge import ridge
from jaxmetrics.core.solution import Solution
from jaxmetrics.core.train import train
from jaxmetrics.solvers.devices import use_mesh
from jaxmetrics.solvers.status import Status

__all__ = [
    "AR",
    "ConvergenceWarning",
    "CrossValidation",
    "ErrorStructure",
    "Heteroskedastic",
    "Omega",
    "RandomEffects",
    "Solution",
    "Status",
    "cross_validate",
    "elastic_net",
    "fgls",
    "gls",
    "lasso",
    "nls",
    "nls_multistart",
    "ols",
    "penalty_grid",
    "quantreg",
    "quantreg_lasso",
    "ridge",
    "train",
    "use_mesh",
]
