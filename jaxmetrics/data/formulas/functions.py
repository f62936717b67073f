"""What the names in a formula mean, when they are not columns."""

import ast
import builtins
import dataclasses
import functools
import importlib
import inspect
import types
from collections import ChainMap
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from jaxmetrics.data.formulas.dialects import spelt_here
from jaxmetrics.data.formulas.frames import Frame, suggestion
from jaxmetrics.data.formulas.lagging import OPERATORS
from jaxmetrics.data.formulas.snapshots import snapshot
from jaxmetrics.data.formulas.splines import b_spline
from jaxmetrics.data.formulas.syntax import Expression
from jaxmetrics.runtime.faults import InputError


@dataclasses.dataclass(frozen=True)
class Category:
    """`C(values, contrasts, levels=)`: values to be coded as dummies."""

    values: Any
    contrasts: Any = None
    levels: Iterable[Any] | None = None


_CONSTANTS = {"np": np, "pi": np.pi, "TRUE": True, "FALSE": False} | {
    name: TRANSFORMS[name] for name in ("contr", "Treatment", "Poly", "Sum", "Helmert", "Diff")
}
_FUNCTIONS = (
    {name: TRANSFORMS[name] for name in ("I", "poly", "cr", "cc", "center", "scale", "standardize")}
    | dict.fromkeys(OPERATORS)  # these are read before the rest is evaluated
    | {name: value for name, value in vars(np).items() if isinstance(value, np.ufunc)}
    | {"C": Category, "factor": Category, "bs": b_spline, "where": np.where, "ifelse": np.where}
    | {"mean": np.mean, "median": np.median, "sd": functools.partial(np.std, ddof=1)}
)
SUMMARIES = {"poly", "bs", "cr", "cc", "center", "scale", "standardize", "mean", "median", "sd"}
"""Those that learn from the whole column."""


def callers_names() -> Mapping[str, Any]:
    """The variables of the code that called into this package."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith(
        ("jaxmetrics.models.", "jaxmetrics.data.")
    ):
        frame = frame.f_back
    return ChainMap(dict(frame.f_locals), frame.f_globals) if frame else {}


@dataclasses.dataclass(frozen=True)
class _Module:
    """A module by name, which unlike the module can be pickled."""

    name: str


class Scope:
    """The names that an expression uses. Those of the caller are captured, so a fit keeps its meaning."""

    def __init__(self, expression: Expression, frame: Frame, caller: Mapping[str, Any]) -> None:
        nodes = list(ast.walk(expression.tree))
        called = {node.func for node in nodes if isinstance(node, ast.Call)}
        names = [node for node in nodes if isinstance(node, ast.Name)]
        bound = {alias for alias, _ in expression.columns} | {
            node.arg for node in nodes if isinstance(node, ast.arg)
        }
        bound |= {node.id for node in names if isinstance(node.ctx, ast.Store)}
        self._captured: dict[str, Any] = {}
        for node in names:
            if node.id not in bound:
                self._resolve(node.id, node in called, frame, caller)

    @property
    def captured(self) -> dict[str, Any]:
        return self._captured

    def _resolve(self, name: str, called: bool, frame: Frame, caller: Mapping[str, Any]) -> None:
        value = caller.get(name)
        # A caller's own `square` or `pi` wins, but `from math import log` would not work on a column.
        own = name in caller and (
            not called or (inspect.isfunction(value) and value.__module__ == caller.get("__name__"))
        )
        if not own and (name in _CONSTANTS or (called and name in _FUNCTIONS)):
            return
        # A variable with a value per row has no labels to show that it lines up with the data.
        per_row = isinstance(value, np.ndarray | pd.Series | pd.DataFrame) and value.shape[:1] == (
            len(frame),
        )
        if name in caller and not per_row:
            is_module = isinstance(value, types.ModuleType)
            self._captured[name] = _Module(caller[name].__name__) if is_module else snapshot(value)
        elif called and not hasattr(builtins, name):
            advice = spelt_here(f"{name}(") or suggestion(name, _FUNCTIONS)
            raise InputError(f"the formula calls an unknown function {name!r}{advice}")
        elif not called and name not in ("int", "float", "str", "bool"):
            raise InputError(f"the data has no column {name!r}{suggestion(name, frame.names)}")

    def names(self) -> dict[str, Any]:
        captured = {
            name: importlib.import_module(value.name) if isinstance(value, _Module) else value
            for name, value in self._captured.items()
        }
        return _FUNCTIONS | _CONSTANTS | captured
