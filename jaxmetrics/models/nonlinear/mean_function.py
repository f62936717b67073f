"""A nonlinear mean that the user writes as a Python function of parameters and columns."""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np

from jaxmetrics.data.formulas.formula import Parsed, read_outcome
from jaxmetrics.data.formulas.frames import Frame, suggestion
from jaxmetrics.data.formulas.syntax import Shielded
from jaxmetrics.estimators.functions.tracing import trace_function
from jaxmetrics.models.methods.by_group import group_labels
from jaxmetrics.models.nonlinear.equation import Equation
from jaxmetrics.models.nonlinear.parameters import Parameters
from jaxmetrics.runtime.faults import InputError


class _Columns(Mapping[str, Any]):
    """The argument of a user's function."""

    def __init__(self, names: Collection[str], read: Callable[[str], Any]) -> None:
        self._names, self._read = names, read

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(f"the data has no column {name!r}{suggestion(name, self._names)}")
        return self._read(name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


@dataclasses.dataclass(frozen=True)
class _OnColumns:
    function: Callable[[Any, Any], Any]
    names: list[str]

    def __call__(self, params: Any, X: Any) -> Any:
        return self.function(params, _Columns(self.names, lambda name: X[:, self.names.index(name)]))


def from_function(
    function: Callable[[Any, Any], Any],
    frame: Frame,
    outcome: str,
    parameters: Parameters,
    thresholds: Mapping[str, str],
    by: Any,
) -> Equation:
    """A trial run, at the length of the first group, shows which columns the function reads."""
    groups = group_labels([frame.option("by", given) for given in frame.several(by)], len(frame))[0]
    read: dict[str, None] = {}

    def trial(theta: Any, column: Any) -> Any:
        return function(
            parameters.unflatten(theta), _Columns(frame.names, lambda name: read.setdefault(name) or column)
        )

    trace_function("the mean", trial, parameters.start, np.zeros(np.sum(groups == 0)))
    names = list(read)
    if unread := [column for column in thresholds.values() if column not in names]:
        raise InputError(f"the function does not read the threshold's column {unread[0]!r}")
    text = Shielded(outcome, frame.names)
    parsed = Parsed(
        read_outcome(text, text.code), tuple((text.expression(text.alias(name)),) for name in names)
    )
    label = f"{outcome} ~ {getattr(function, '__name__', 'mean')}({', '.join(names)})"
    return Equation(
        label, parsed, _OnColumns(function, names), {k: names.index(v) for k, v in thresholds.items()}, False
    )
