"""Differentiable, batched regression estimators on JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxmetrics import core, losses
from jaxmetrics.core import AR, ErrorStructure, Heteroskedastic, Omega, RandomEffects, use_mesh

if TYPE_CHECKING:
    from jaxmetrics import inference
    from jaxmetrics.models.double_selection import double_selection
    from jaxmetrics.models.fit import Fit
    from jaxmetrics.models.gls import fgls, gls
    from jaxmetrics.models.grouped import Grouped
    from jaxmetrics.models.neural_net import neural_net
    from jaxmetrics.models.nls import nls
    from jaxmetrics.models.ols import ols
    from jaxmetrics.models.penalized import elastic_net, lasso, ridge
    from jaxmetrics.models.quantreg import quantreg
    from jaxmetrics.models.table import table

# These load on first use, so that work on arrays does not import pandas.
_MODULES = {
    "Fit": "fit",
    "Grouped": "grouped",
    "fgls": "gls",
    "gls": "gls",
    "neural_net": "neural_net",
    "nls": "nls",
    "ols": "ols",
    "quantreg": "quantreg",
    "ridge": "penalized",
    "lasso": "penalized",
    "elastic_net": "penalized",
    "double_selection": "double_selection",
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
