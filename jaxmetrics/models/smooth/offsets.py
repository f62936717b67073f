"""An offset is a last column of the design, whose coefficient is one. So new rows bring their own."""

import ast
import dataclasses

from jaxmetrics.data.formulas.design import Design
from jaxmetrics.data.formulas.factors import Numeric
from jaxmetrics.data.formulas.formula import Parsed
from jaxmetrics.data.formulas.frames import Frame
from jaxmetrics.data.formulas.syntax import Expression, Shielded
from jaxmetrics.data.types import Column
from jaxmetrics.runtime.faults import InputError


def _as_term(values: Expression) -> tuple[Expression]:
    return (dataclasses.replace(values, name=f"offset({values.name})"),)


def _is_offset(expression: Expression) -> bool:
    return expression.name.startswith("offset(") and not expression.source.startswith("offset(")


def read_offset(frame: Frame, given: Column | None) -> Expression | None:
    """Values that are not in the data become its column `offset`."""
    if given is None:
        return None
    if not isinstance(given, str):
        given = frame.add("offset", frame.option("offset", given))
    if given not in frame.names and given.isidentifier():
        frame[given]  # names the nearest column
    text = Shielded(f"`{given}`" if given in frame.names else given, frame.names)
    return text.expression(text.code)


def with_offsets(parsed: Parsed, offset: Expression | None) -> Parsed:
    """With those that the formula writes as `offset(x)`, too."""
    terms, offsets = [], [] if offset is None else [_as_term(offset)]
    for term in parsed.terms:
        if not any(part.source.startswith("offset(") for part in term):
            terms.append(term)
        elif len(term) == 1 and isinstance(call := term[0].tree, ast.Call) and len(call.args) == 1:
            offsets.append(_as_term(term[0].part(call.args[0])))
        else:
            raise InputError("an offset is a term of its own, as in y ~ x + offset(log(exposure))")
    if len({term.name for (term,) in offsets}) < len(offsets):
        raise InputError(f"{offsets[0][0].name} is in the formula and in offset=; give it once")
    if not terms:
        raise InputError("the formula has nothing to estimate beside its offset")
    return parsed._replace(terms=(*terms, *offsets))


def count_offsets(design: Design) -> int:
    offsets = [factor for factor in design.factors if _is_offset(factor.variable.expression)]
    for factor in offsets:
        if not isinstance(factor, Numeric) or factor.width != 1:
            raise InputError(f"{factor.variable.name} must be one column of numbers")
    return len(offsets)
