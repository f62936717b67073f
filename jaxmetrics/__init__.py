"""Differentiable, batched regression estimators on JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxmetrics import core, losses
from jaxmetrics.core import AR, ErrorStructure, Heteroskedastic, Omega, RandomEffects, use_mesh
from jaxmetrics.runtime.backend import use_backend

if TYPE_CHECKING:
    from jaxmetrics import inference
    from jaxmetrics.models.fits.fit import Fit
    from jaxmetrics.models.linear.double_selection import double_selection
    from jaxmetrics.models.linear.gls import fgls, gls
    from jaxmetrics.models.linear.ols import ols
    from jaxmetrics.models.methods.grouped import Grouped
    from jaxmetrics.models.nonlinear.neural_net import neural_net
    from jaxmetrics.models.nonlinear.nls import nls
    from jaxmetrics.models.penalized.elastic_net import elastic_net, lasso, ridge
    from jaxmetrics.models.quantile.quantreg import quantreg
    from jaxmetrics.models.smooth.expectile import expectile
    from jaxmetrics.models.smooth.huber import huber
    from jaxmetrics.models.smooth.logit import logit
    from jaxmetrics.models.smooth.minimize import minimize
    from jaxmetrics.models.smooth.poisson import poisson
    from jaxmetrics.models.table import table
    from jaxmetrics.upgrading import upgrade

__version__ = "0.2.0.dev0"

# These load on first use, so that work on arrays does not import pandas.
_MODULES = {
    "Fit": "models.fits.fit",
    "Grouped": "models.methods.grouped",
    "fgls": "models.linear.gls",
    "gls": "models.linear.gls",
    "neural_net": "models.nonlinear.neural_net",
    "nls": "models.nonlinear.nls",
    "ols": "models.linear.ols",
    "quantreg": "models.quantile.quantreg",
    "ridge": "models.penalized.elastic_net",
    "lasso": "models.penalized.elastic_net",
    "elastic_net": "models.penalized.elastic_net",
    "double_selection": "models.linear.double_selection",
    "table": "models.table",
    "upgrade": "upgrading",
    "expectile": "models.smooth.expectile",
    "huber": "models.smooth.huber",
    "logit": "models.smooth.logit",
    "minimize": "models.smooth.minimize",
    "poisson": "models.smooth.poisson",
}

__all__ = [
    "AR",
    "ErrorStructure",
    "Fit",
    "Grouped",
    "Heteroskedastic",
    "Omega",
    "RandomEffects",
    "core",
    "double_selection",
    "elastic_net",
    "expectile",
    "fgls",
    "gls",
    "huber",
    "inference",
    "lasso",
    "logit",
    "losses",
    "minimize",
    "neural_net",
    "nls",
    "ols",
    "poisson",
    "quantreg",
    "ridge",
    "table",
    "upgrade",
    "use_backend",
    "use_mesh",
]


def __getattr__(name: str) -> Any:
    if name == "inference":
        return importlib.import_module("jaxmetrics.inference")
    if name not in _MODULES:
        raise AttributeError(f"module 'jaxmetrics' has no attribute {name!r}")
    return getattr(importlib.import_module(f"jaxmetrics.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
