"""Differentiable, batched regression estimators on JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxmetrics import core, losses
from jaxmetrics.core import AR, ErrorStructure, Heteroskedastic, Omega, RandomEffects, use_mesh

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
    from jaxmetrics.models.table import table

__version__ = "0.2.0.dev0"

# These load on first use, so that work on arrays does not import pandas.
_MODULES = {
    "Fit": "fits.fit",
    "Grouped": "methods.grouped",
    "fgls": "linear.gls",
    "gls": "linear.gls",
    "neural_net": "nonlinear.neural_net",
    "nls": "nonlinear.nls",
    "ols": "linear.ols",
    "quantreg": "quantile.quantreg",
    "ridge": "penalized.elastic_net",
    "lasso": "penalized.elastic_net",
    "elastic_net": "penalized.elastic_net",
    "double_selection": "linear.double_selection",
    "table": "table",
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
    "fgls",
    "gls",
    "inference",
    "lasso",
    "losses",
    "neural_net",
    "nls",
    "ols",
    "quantreg",
    "ridge",
    "table",
    "use_mesh",
]


def __getattr__(name: str) -> Any:
    if name == "inference":
        return importlib.import_module("jaxmetrics.inference")
    if name not in _MODULES:
        raise AttributeError(f"module 'jaxmetrics' has no attribute {name!r}")
    return getattr(importlib.import_module(f"jaxmetrics.models.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
