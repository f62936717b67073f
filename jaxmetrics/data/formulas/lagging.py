"""How `lag`, `lead` and `diff` are written."""

import ast
import dataclasses
import re

from jaxmetrics.data.formulas.syntax import Expression, Shielded
from jaxmetrics.runtime.faults import InputError

OPERATORS = ("lag", "lead", "diff")
_RANGE = re.compile(r"(, ?(?:k ?= ?)?)(-?\d{1,9}) ?: ?(-?\d{1,9})(?= ?\))")
_MOST_LAGS = 1000


def operator_of(node: ast.AST) -> str:
    name = getattr(node.func, "id", "") if isinstance(node, ast.Call) else ""
    return name if name in OPERATORS else ""


def arguments_of(call: ast.Call) -> tuple[ast.expr, ast.expr]:
    """The values, and the number of periods."""
    given = [*call.args, *(keyword.value for keyword in call.keywords)]
    if not call.args or len(given) > 2 or any(keyword.arg != "k" for keyword in call.keywords):
        name = operator_of(call)
        raise InputError(f"write {name}(x), {name}(x, 2), or for several periods {name}(x, 1:4)")
    return given[0], given[1] if len(given) == 2 else ast.Constant(1)


def _listed_periods(call: ast.Call) -> list[ast.expr] | None:
    periods = call.args[1] if len(call.args) == 2 else call.keywords[0].value if call.keywords else None
    if isinstance(periods, ast.List | ast.Tuple):
        return periods.elts or None
    if not isinstance(periods, ast.Call) or getattr(periods.func, "id", "") not in ("c", "range"):
        return None
    if getattr(periods.func, "id", "") == "c":
        return periods.args or None
    ends = [ast.unparse(end) for end in periods.args]
    if not 0 < len(ends) < 3 or not all(re.fullmatch(r"-?\d{1,9}", end) for end in ends):
        return None
    if not 0 < len(listed := range(*map(int, ends))) <= _MOST_LAGS:
        raise InputError(f"a range of lags must rise, as 1:4 does, and have {_MOST_LAGS:,} at most")
    return [ast.Constant(k) for k in listed]


def each_lag(text: Shielded, code: str) -> list[Expression]:
    """A factor, or the several that `lag(x, 0:4)` stands for."""
    expression = text.expression(_RANGE.sub(lambda m: f"{m[1]}range({m[2]}, {int(m[3]) + 1})", code))
    if expression.is_column:
        return [expression]
    tree = expression.tree
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call) and operator_of(node)]
    lists = {call: periods for call in calls if (periods := _listed_periods(call))}
    if len(lists) > 1:
        raise InputError(f"only one lag in {text.restore(code)} may have several periods")
    factors = []
    for call, periods in lists.items():
        for k in periods:
            call.args, call.keywords = [call.args[0], k], []
            factors.append(dataclasses.replace(expression.part(tree), family=text.restore(code)))
    return factors or [expression]
