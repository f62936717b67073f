"""A linear model's formula and data, turned into checked arrays."""

import dataclasses
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxmetrics.data.formulas.columns import Columns, inputs_on_rows
from jaxmetrics.data.formulas.design import Design, learn_design
from jaxmetrics.data.formulas.factors import Numeric
from jaxmetrics.data.formulas.formula import Parsed, parse
from jaxmetrics.data.formulas.frames import Frame
from jaxmetrics.data.formulas.functions import Category, callers_names
from jaxmetrics.data.formulas.syntax import Expression, checked_formula
from jaxmetrics.data.formulas.variables import Variable, read_inputs
from jaxmetrics.data.sample import Sample, select_rows
from jaxmetrics.data.vcov import VcovOptions
from jaxmetrics.runtime.faults import InputError


@dataclasses.dataclass(frozen=True)
class Problem:
    """What every model is fitted to."""

    formula: str
    outcome: str
    y: np.ndarray
    sample: Sample

    def on(self, places: np.ndarray, y: np.ndarray, total: int | None = None) -> "Problem":
        """Some of the rows, with an outcome that has a value for all of them."""
        return Problem(self.formula, self.outcome, y[places], self.sample.subset(places, total))


def reserved_names(frame: Frame, weights: Any, freq_weights: Any, roles: Iterable[pd.Series]) -> list[str]:
    """The data's columns that have another role than that of a regressor."""
    weighting = [frame.option("weights", given) for given in (weights, freq_weights) if given is not None]
    return [
        unicodedata.normalize("NFC", str(column.name))
        for column in (*weighting, *roles)
        if frame.holds(column)
    ]


def read_formula(formula: str, frame: Frame, reserved: Iterable[str] = ()) -> Parsed:
    """`.` leaves out the `reserved` columns."""
    taken = set(reserved)
    return parse(
        checked_formula(formula), frame.names, tuple(name for name in frame.columns if name not in taken)
    )


def checked_outcome(formula: str, parsed: Parsed) -> Expression:
    if parsed.outcome is None:
        raise InputError(f'the formula {formula!r} needs an outcome, as in "y ~ x"')
    return parsed.outcome


def variables_of(parsed: Parsed, frame: Frame, caller: Mapping[str, Any]) -> dict[Expression, Variable]:
    expressions = dict.fromkeys(expression for term in parsed.terms for expression in term)
    return {expression: Variable(expression, frame, caller) for expression in expressions}


def outcome_values(variable: Variable, columns: Columns) -> np.ndarray:
    value = variable(columns)
    if isinstance(value, Category):
        raise InputError(f"the outcome {variable.name} must be numbers, not a category")
    values = Numeric(variable, value).encode(value, columns)
    if len(values) != 1:
        raise InputError(f"the outcome {variable.name} must be one column; it has shape {values.T.shape}")
    return values[0]


def read_problem(
    formula: str,
    frame: Frame,
    parsed: Parsed,
    weights: Any,
    freq_weights: Any,
    options: VcovOptions,
    needed: Sequence[pd.Series] = (),
) -> tuple[Problem, Design, dict[int, np.ndarray]]:
    """Rows with a gap in a `needed` column are left out too. The last two results are `learn_design`'s."""
    expression = checked_outcome(formula, parsed)
    if len(parsed.outcomes) > 1:
        raise InputError("several outcomes are for ols, nls, quantreg and the penalised models")
    caller = callers_names()
    outcome, variables = Variable(expression, frame, caller), variables_of(parsed, frame, caller)
    others = [*options.columns(frame), *needed]
    sample = select_rows(frame, [outcome, *variables.values()], weights, freq_weights, others)
    problem = Problem(
        " ".join(formula.split()), outcome.name, outcome_values(outcome, sample.columns), sample
    )
    return problem, *learn_design(parsed.terms, variables, sample.columns)


def refuse_too_few_rows(sample: Sample, count: int, terms: Mapping[str, list[int]]) -> None:
    if sample.counts.sum() < count:
        term, positions = max(terms.items(), key=lambda item: len(item[1]))
        widest = f"; {term} alone has {len(positions)}" if len(positions) > 1 else ""
        raise InputError(f"there are more coefficients ({count}) than rows ({sample.describe()}){widest}")


def linear_problem(
    formula: str,
    frame: Frame,
    weights: Any,
    freq_weights: Any,
    options: VcovOptions,
    needed: Sequence[pd.Series] = (),
    wide: bool = False,
    others: Iterable[str] = (),
) -> tuple[Problem, Design, np.ndarray]:
    """A `wide` model may have more columns than rows. `.` leaves out the `others` too."""
    reserved = reserved_names(frame, weights, freq_weights, [*options.columns(frame), *needed])
    parsed = read_formula(formula, frame, [*reserved, *others])
    problem, design, encoded = read_problem(formula, frame, parsed, weights, freq_weights, options, needed)
    if not wide:
        refuse_too_few_rows(problem.sample, len(design.names), design.terms)
    return problem, design, design.assemble(encoded, len(problem.y))


def side_variables(formula: str, frame: Frame) -> tuple[Parsed, dict[Expression, Variable]]:
    parsed = read_formula(formula if "~" in str(formula) else f"~ {formula}", frame)
    if parsed.outcome is not None:
        raise InputError(f'this formula takes no outcome: write it as "~ z"; got {formula!r}')
    return parsed, variables_of(parsed, frame, callers_names())


def side_design(formula: str, sample: Sample) -> tuple[Design, np.ndarray]:
    """The design of a formula without an outcome, such as `"~ z"`, on the rows of a fit."""
    parsed, variables = side_variables(formula, sample.frame)
    inputs = read_inputs(sample.frame, variables.values())
    for name, column in inputs.items():
        sample.option("the column", column.rename(name).set_axis(sample.frame.index))
    design, encoded = learn_design(parsed.terms, variables, inputs_on_rows(inputs, sample.rows))
    return design, design.assemble(encoded, len(sample))
