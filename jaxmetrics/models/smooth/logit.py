"""Logistic regression from a formula."""

import dataclasses
from collections.abc import Sequence
from typing import Unpack, overload

import numpy as np
import pandas as pd
from scipy import special

from jaxmetrics.data.formulas.columns import gaps, inputs_on_rows, rows_where
from jaxmetrics.data.formulas.factors import Categorical, learn_factor
from jaxmetrics.data.formulas.formula import Parsed
from jaxmetrics.data.formulas.frames import Frame
from jaxmetrics.data.formulas.functions import callers_names
from jaxmetrics.data.formulas.logic import parse_expression
from jaxmetrics.data.formulas.snapshots import copying_options
from jaxmetrics.data.formulas.syntax import Expression
from jaxmetrics.data.formulas.variables import Variable, read_inputs
from jaxmetrics.data.problem import read_formula
from jaxmetrics.data.sample import Sample
from jaxmetrics.data.types import Column, DataLike, Keywords, SomeColumns
from jaxmetrics.data.vcov import VcovOptions
from jaxmetrics.estimators.smooth.logit import Logit
from jaxmetrics.models.methods.fitting import fit_model
from jaxmetrics.models.methods.grouped import Grouped
from jaxmetrics.models.smooth.fit import LossFit
from jaxmetrics.models.smooth.method import IndexMethod
from jaxmetrics.models.smooth.offsets import read_offset
from jaxmetrics.report.figures import listed
from jaxmetrics.runtime.faults import InputError


@dataclasses.dataclass(frozen=True)
class LogitMethod(IndexMethod):
    event: Expression | None = None
    """What takes the place of an outcome that is labels."""

    title = "Logit"
    advice_on_outcome = (
        ". Name the event, as in I(y == 2); for counts, give the share, and the trials as weights"
    )

    @property
    def estimator(self) -> Logit:
        return Logit(is_likelihood=True)

    def parse(self, frame: Frame, reserved: Sequence[str]) -> Parsed:
        parsed = super().parse(frame, reserved)
        return parsed._replace(outcome=self.event or parsed.outcome)

    def facts(self, fit: LossFit) -> list[tuple[str, str]]:
        return [("Event", self.event.name)] if self.event else []

    def loglik(self, loss: float, y: np.ndarray, sample: Sample) -> float:
        """A share has one only if its weight is a number of trials."""
        shares = (y > 0) & (y < 1)
        trials, events = sample.weights[shares], (sample.weights * y)[shares]
        if not np.allclose([trials, events], np.round([trials, events]), 0, 1e-6):
            return np.nan
        return float(-loss - np.sum(np.log1p(trials) + special.betaln(events + 1, trials - events + 1)))

    def undetermined(self, names: str) -> str:
        return f"No finite estimate for {names}: these terms predict some outcomes perfectly (separation)."


def _read_outcome(outcome: Expression, frame: Frame) -> tuple[Expression | None, bool]:
    """The event, if the outcome is two labels; and whether it holds shares."""
    variable = Variable(outcome, frame, callers_names())
    inputs = read_inputs(frame, [variable])
    if not (known := ~gaps(inputs.values(), len(frame))).any():
        return None, False
    factor, values = learn_factor(variable, inputs_on_rows(inputs, rows_where(known)))
    if not isinstance(factor, Categorical):
        return None, bool(((values > 0) & (values < 1)).any())
    if len(factor.levels) != 2 or not variable.codes_input(variable.inputs[0]):
        raise InputError(
            f"the outcome {outcome.name} must be a column of two labels; "
            f"it has {listed(list(map(repr, factor.levels)))}. "
            f"Name the event, as in I({variable.inputs[0]} == {factor.levels[-1]!r})"
        )
    is_ordered = isinstance(inputs[variable.inputs[0]].dtype, pd.CategoricalDtype) or not outcome.is_column
    event = factor.levels[1] if is_ordered else max(factor.levels, key=lambda label: str(label).casefold())
    return outcome.part(parse_expression(f"{outcome.columns[0][0]} == {event!r}")), False


@overload
def logit(
    formula: str,
    data: DataLike,
    offset: Column | None = None,
    *,
    by: None = None,
    **options: Unpack[Keywords],
) -> LossFit: ...
@overload
def logit(
    formula: str,
    data: DataLike,
    offset: Column | None = None,
    *,
    by: SomeColumns,
    **options: Unpack[Keywords],
) -> Grouped: ...
@copying_options
def logit(
    formula: str,
    data: DataLike,
    offset: Column | None = None,
    *,
    by: SomeColumns | None = None,
    **options: Unpack[Keywords],
) -> LossFit | Grouped:
    """Fit the chance `1 / (1 + exp(-X b - offset))` of an event, by the binomial likelihood.

    The outcome is 0 or 1, a bool, a share, or two labels, of which the later is the event. The options are
    those of `poisson`. The errors are by default `"iid"`, as R's. They are `"HC1"` with `weights`, and for
    shares without `freq_weights`, since the variance is then unknown.

    >>> logit("y ~ 1", {"y": ["yes", "no", "yes", "yes"]}).fitted.round(9).tolist()
    [0.75, 0.75, 0.75, 0.75]
    """

    def method(frame: Frame, errors: VcovOptions) -> LogitMethod:
        read = [_read_outcome(outcome, frame) for outcome in read_formula(formula, frame).outcomes]
        has_shares = any(shares for _, shares in read) and options.get("freq_weights") is None
        if options.get("weights") is None and not has_shares:
            errors = dataclasses.replace(errors, default="iid")
        return LogitMethod(
            formula, errors, read[0][0] if len(read) == 1 else None, offset=read_offset(frame, offset)
        )

    return fit_model(method, data, by, **options)
