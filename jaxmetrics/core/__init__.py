"""Estimators on arrays: pure functions that work under `jax.jit`, `vmap`, `grad` and `jacfwd`."""

from jaxmetrics.core.cross_validate import CrossValidation, cross_validate, penalty_grid
from jaxmetrics.core.elastic_net import elastic_net, lasso
from jaxmetrics.core.gls import fgls, gls
from jaxmetrics.core.index_models import expectile, huber, logit, poisson
from jaxmetrics.core.minimize import minimize
from jaxmetrics.core.multistart import nls_multistart
from jaxmetrics.core.nls import nls
from jaxmetrics.core.ols import ols
from jaxmetrics.core.quantreg import quantreg
from jaxmetrics.core.quantreg_lasso import quantreg_lasso
from jaxmetrics.core.ridge import ridge
from jaxmetrics.core.train import train
from jaxmetrics.estimators.errors.autoregressive import AR
from jaxmetrics.estimators.errors.heteroskedastic import Heteroskedastic
from jaxmetrics.estimators.errors.likelihood import Omega
from jaxmetrics.estimators.errors.random_effects import RandomEffects
from jaxmetrics.estimators.errors.structure import ErrorStructure
from jaxmetrics.estimators.fitting import ConvergenceWarning
from jaxmetrics.estimators.solution import Solution
from jaxmetrics.runtime.devices import use_mesh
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
    "expectile",
    "fgls",
    "gls",
    "huber",
    "lasso",
    "logit",
    "minimize",
    "nls",
    "nls_multistart",
    "ols",
    "penalty_grid",
    "poisson",
    "quantreg",
    "quantreg_lasso",
    "ridge",
    "train",
    "use_mesh",
]
