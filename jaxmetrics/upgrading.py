"""Fits that 0.1.0 pickled, opened as today's."""

import os
import pickle

from jaxmetrics.models.fits.batch import Batch
from jaxmetrics.models.fits.fit import Fit

_MODULES = {
    "core._groups": "runtime.groups",
    "core._regression": "estimators.linearization",
    "core.errors": "estimators.errors",
    "core.gls": "estimators.gls",
    "core.multistart": "estimators.multistart",
    "core.solution": "estimators.solution",
    "models.formulas": "data.formulas",
    "models.methods.cells": "models.methods.by_group",
    "models.samples.stand_ins": "data.compressed_rows",
    "models.samples": "data",
    "solvers.partition": "runtime.partition",
}
_CLASSES = {"Regression": "Linearization", "StandIns": "CompressedRows"}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        for old, new in _MODULES.items():
            if f"{module}.".startswith(f"jaxmetrics.{old}."):
                return super().find_class(module.replace(old, new, 1), _CLASSES.get(name, name))
        return super().find_class(module, name)


def upgrade(path: str | os.PathLike[str]) -> Fit | Batch:
    """Open a file that `pickle.dump` wrote under 0.1.0: a fit, or any object that holds fits.

    As with `pickle.load`, the file can run any code, so open only those that you trust.
    """
    with open(path, "rb") as file:
        return _Unpickler(file).load()
