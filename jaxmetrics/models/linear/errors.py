"""Error structures that name columns, tied to the rows of a sample."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxmetrics.core import AR, ErrorStructure, Heteroskedastic, Omega, RandomEffects
from jaxmetrics.data.formulas.columns import (
    RowChoice,
    gaps,
    inputs_on_rows,
    is_numeric,
    numbers,
    on_rows,
    rows_where,
)
from jaxmetrics.data.formulas.design import INTERCEPT, Design
from jaxmetrics.data.formulas.frames import Frame
from jaxmetrics.data.formulas.labels import level_label, sorted_levels
from jaxmetrics.data.formulas.terms import term_index
from jaxmetrics.data.formulas.variables import read_inputs
from jaxmetrics.data.lags import declare_time
from jaxmetrics.data.problem import side_design, side_variables
from jaxmetrics.data.sample import Sample
from jaxmetrics.data.timeline import Timeline
from jaxmetrics.estimators.errors.known import Known, checked_omega
from jaxmetrics.runtime.arguments import checked_count
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.groups import Groups


def _sorted_groups(column: pd.Series) -> tuple[Groups, pd.Index]:
    codes, labels = sorted_levels(column)
    return Groups(codes, len(labels)), labels


class Binding:
    """How a structure reads a frame and reports itself. As it stands it serves users' own structures."""

    def __init__(self, errors: Any) -> None:
        self.errors = errors

    def declare_time(self, frame: Frame, time: Any, unit: Any, by: Any) -> Timeline:
        """From the call's options and the structure's own."""
        return declare_time(frame, time, unit, by)

    def sources(self, frame: Frame) -> list[str]:
        """The columns from which some of those `needed` are made."""
        return []

    def _per_row(self) -> dict[str, Any]:
        fields = {name: getattr(self.errors, name) for name in self.errors.columns}
        return {name: given for name, given in fields.items() if given is not None}

    def needed(self, frame: Frame) -> list[pd.Series]:
        """The columns whose gaps remove rows."""
        return [frame.option(name, given) for name, given in self._per_row().items()]

    def on(self, sample: Sample) -> ErrorStructure:
        """The structure on arrays. A column of labels becomes their numbers, in sorted order."""
        columns = {name: sample.option(name, given) for name, given in self._per_row().items()}
        return self.errors.given(
            {
                name: numbers(name, column) if is_numeric(column) else _sorted_groups(column)[0].codes
                for name, column in columns.items()
            }
        )

    def describe(self) -> str:
        return type(self.errors).__name__

    def report(self, ready: Any, estimated: Mapping[str, Any]) -> dict[str, Any]:
        """The parameters, as users see them."""
        return dict(estimated)

    def variance(self, ready: Any, frame: Frame, rows: RowChoice) -> Any:
        """Of the errors of new rows, over `sigma^2`."""
        raise InputError("a prediction interval needs the new rows' variances: give weights=1 / variance")


class _KnownBinding(Binding):
    def needed(self, frame: Frame) -> list[pd.Series]:
        omega = self.errors.omega
        return [frame.option("omega", omega)] if isinstance(omega, str) or np.ndim(omega) == 1 else []

    def on(self, sample: Sample) -> ErrorStructure:
        omega, frame = self.errors.omega, sample.frame
        if self.needed(frame):
            return Known(numbers("omega", sample.option("omega", omega)))
        if isinstance(omega, pd.DataFrame) and not (
            omega.index.equals(frame.index) and omega.columns.equals(frame.index)
        ):
            raise InputError(
                "omega is a frame whose labels are not the data's; for its order, give omega.to_numpy()"
            )
        return Known(checked_omega(omega, len(frame))[sample.rows][:, sample.rows])

    def describe(self) -> str:
        omega = self.errors.omega
        return (
            f"variances {omega}"
            if isinstance(omega, str)
            else "variances given"
            if np.ndim(omega) == 1
            else "Omega given"
        )

    def variance(self, ready: Any, frame: Frame, rows: RowChoice) -> Any:
        if isinstance(omega := self.errors.omega, str) and omega in frame.names:
            return numbers(omega, frame[omega])[rows]
        return super().variance(ready, frame, rows)


class _VarianceFormulaBinding(Binding):
    def needed(self, frame: Frame) -> list[pd.Series]:
        inputs = read_inputs(frame, side_variables(self.errors.z, frame)[1].values())
        return [column.rename(name) for name, column in inputs.items()]

    def sources(self, frame: Frame) -> list[str]:
        return [column for term in side_variables(self.errors.z, frame)[1] for _, column in term.columns]

    def on(self, sample: Sample) -> ErrorStructure:
        self._design: Design
        self._design, Z = side_design(self.errors.z, sample)
        if self._design.names[0] != INTERCEPT or len(self._design.names) < 2:
            raise InputError(f"the variance's formula needs its constant and a term; got {self.errors.z!r}")
        return self.errors.given({"z": Z[:, 1:]})

    def describe(self) -> str:
        return f"log variance ~ {self.errors.z.lstrip('~ ')}"

    def report(self, ready: Any, estimated: Mapping[str, Any]) -> dict[str, Any]:
        return {
            "gamma": pd.Series(np.array(ready.gamma, float), term_index(self._design.names), name="gamma")
        }

    def variance(self, ready: Any, frame: Frame, rows: RowChoice) -> Any:
        inputs, variances = read_inputs(frame, self._design.variables), np.full(len(frame), np.nan)
        known = rows_where(~gaps(inputs.values(), len(frame)))
        if n := len(variances[known]):
            variances[known] = np.exp(
                self._design.matrix(inputs_on_rows(inputs, known), n) @ np.asarray(ready.gamma)
            )
        return variances[rows]


class _GroupVarianceBinding(Binding):
    def on(self, sample: Sample) -> ErrorStructure:
        groups, self._labels = _sorted_groups(sample.option("group", self.errors.group))
        variances = self.errors.variances
        if isinstance(variances, Mapping | pd.Series):
            if unknown := [label for label in self._labels if label not in variances]:
                raise InputError(f"variances has no entry for the group {unknown[0]!r}")
            variances = [variances[label] for label in self._labels]
        return self.errors.given({"group": groups, "variances": variances})

    def describe(self) -> str:
        return f"a variance for each {self._labels.name}"

    def report(self, ready: Any, estimated: Mapping[str, Any]) -> dict[str, Any]:
        return {"variances": pd.Series(np.array(ready.variances, float), self._labels, name="variances")}

    def variance(self, ready: Any, frame: Frame, rows: RowChoice) -> Any:
        if not isinstance(self.errors.group, str):
            return super().variance(ready, frame, rows)
        groups = on_rows(frame[self.errors.group], rows)
        places = self._labels.get_indexer(groups)
        if (unseen := (places < 0) & groups.notna()).any():
            raise InputError(
                f"the fit has no variance for the group {level_label(groups[unseen.argmax()])!r}"
            )
        return np.append(ready.variances, np.nan)[places]


class _ARBinding(Binding):
    _from_index = False

    def declare_time(self, frame: Frame, time: Any, unit: Any, by: Any) -> Timeline:
        for role, given in {"time": time, "unit": unit}.items():
            own = getattr(self.errors, role)
            if not (
                given is None or own is None or frame.option(role, given).equals(frame.option(role, own))
            ):
                raise InputError(f"the call and AR give different columns as {role}=; give it once")
        both = Timeline(self.errors.time, self.errors.unit).overridden(time, unit)
        timeline = declare_time(frame, both.time, both.unit, by)
        self.errors = self.errors.given({"time": timeline.time, "unit": timeline.unit})
        self._from_index = timeline.from_index
        return timeline

    def on(self, sample: Sample) -> ErrorStructure:
        timeline = Timeline(self.errors.time, self.errors.unit, self._from_index)
        reach = checked_count("order", self.errors.order, 1)
        time, units = timeline.coordinates(sample, reach, count_rows_left_out=True)
        return self.errors.given({"time": time, "unit": Groups(units, units.max() + 1)})

    def describe(self) -> str:
        within = f" within {self.errors.unit}" if isinstance(self.errors.unit, str) else ""
        return f"AR({self.errors.order}){within}, {self.errors.method.title()}"

    def report(self, ready: Any, estimated: Mapping[str, Any]) -> dict[str, Any]:
        rho = pd.Series(
            np.array(ready.rho, float).ravel(), pd.RangeIndex(1, ready.order + 1, name="lag"), name="rho"
        )
        return {"rho": rho if ready.order > 1 else float(rho[1])}

    def variance(self, ready: Any, frame: Frame, rows: RowChoice) -> Any:
        return ready.variance()


class _RandomEffectsBinding(Binding):
    def on(self, sample: Sample) -> ErrorStructure:
        units, self._labels = _sorted_groups(sample.option("unit", self.errors.unit))
        return self.errors.given({"unit": units})

    def describe(self) -> str:
        return f"random effects by {self._labels.name} ({len(self._labels):,} units)"

    def report(self, ready: Any, estimated: Mapping[str, Any]) -> dict[str, Any]:
        sizes = np.bincount(ready.unit.codes)
        theta = pd.Series(ready.theta(sizes), self._labels, name="theta")
        variances = {name: float(getattr(ready, name)) for name in ("sigma2_unit", "sigma2_error")}
        return variances | {"theta": theta if np.ptp(sizes) else float(theta.iloc[0])}

    def variance(self, ready: Any, frame: Frame, rows: RowChoice) -> Any:
        return 1 + ready.variance_ratio()


class _OmegaBinding(Binding):
    def on(self, sample: Sample) -> ErrorStructure:
        used = np.zeros(len(sample.frame), bool)
        used[sample.rows] = True
        return self.errors.given({"rows": None if used.all() else used})

    def describe(self) -> str:
        return "Omega(gamma)"

    def report(self, ready: Any, estimated: Mapping[str, Any]) -> dict[str, Any]:
        return {"gamma": jax.tree.map(lambda leaf: np.array(leaf)[()], ready.gamma)}


def bind(omega: Any) -> Binding:
    if not isinstance(omega, ErrorStructure):
        return _KnownBinding(Known(omega))
    if isinstance(omega, Heteroskedastic) and omega.z is None:
        return _GroupVarianceBinding(omega) if omega.group is not None else Binding(omega)
    if isinstance(omega, Heteroskedastic) and isinstance(omega.z, str):
        return _VarianceFormulaBinding(omega)
    kinds = {AR: _ARBinding, RandomEffects: _RandomEffectsBinding, Omega: _OmegaBinding}
    return next((binding for kind, binding in kinds.items() if isinstance(omega, kind)), Binding)(omega)
