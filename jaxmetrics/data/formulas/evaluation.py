"""An expression as code in which arithmetic, logic and comparisons of columns mean what they say."""

import ast
import copy
import functools
import itertools
from collections.abc import Callable
from types import CodeType
from typing import Any

import numpy as np
import pandas as pd

from jaxmetrics.data.formulas.columns import is_text, refuse_numbers_as_text
from jaxmetrics.data.formulas.labels import two_spellings
from jaxmetrics.data.formulas.lagging import operator_of
from jaxmetrics.data.formulas.logic import OWN_SCOPES
from jaxmetrics.data.formulas.syntax import Expression
from jaxmetrics.runtime.faults import InputError

_ACROSS_ROWS = {"shift", "diff", "pct_change", "cumsum", "cumprod", "ffill", "bfill", "interpolate"}
_WINDOWS = {"rolling", "expanding", "ewm"}
_ABOUT_GAPS = {"fillna", "isna", "notna", "isnull", "notnull", "isnan", "nan_to_num"}


def called(node: ast.AST | None) -> str:
    return getattr(node.func, "attr", getattr(node.func, "id", "")) if isinstance(node, ast.Call) else ""


def uses_row_order(node: ast.AST) -> bool:
    receiver = getattr(getattr(node, "func", None), "value", None)
    return not operator_of(node) and (called(node) in _ACROSS_ROWS or called(receiver) in _WINDOWS)


def _wrapped(function: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(function, ast.Load()), list(arguments), [])


class _Guard(ast.NodeTransformer):
    """Make arithmetic work on floats and logic on booleans, and route calls through the variable's memory."""

    def visit(self, node: ast.AST) -> Any:
        return node if isinstance(node, OWN_SCOPES) else super().visit(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        cast = "_truth" if isinstance(node.op, ast.BitAnd | ast.BitOr) else "_number"
        left: ast.expr = _wrapped(cast, self.visit(node.left))
        if isinstance(node.op, ast.Pow):  # Python's integers have no limit, and 9^9^9 would never end
            left = ast.BinOp(left, ast.Mult(), ast.Constant(1.0))
        return ast.BinOp(left, node.op, _wrapped(cast, self.visit(node.right)))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        cast = "_truth" if isinstance(node.op, ast.Invert) else "_number"
        return ast.UnaryOp(node.op, _wrapped(cast, self.visit(node.operand)))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        sides = [self.visit(side) for side in (node.left, *node.comparators)]
        parts: list[ast.expr] = []
        for (left, right), operator in zip(itertools.pairwise(sides), node.ops, strict=True):
            if isinstance(right, ast.Constant) and isinstance(right.value, str):
                left = _wrapped("_spelt", left, right)
            parts.append(ast.Compare(left, [operator], [right]))
        return functools.reduce(lambda left, right: ast.BinOp(left, ast.BitAnd(), right), parts)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        key = ast.Constant(ast.unparse(node))
        self.generic_visit(node)
        return ast.Call(ast.Name("_call", ast.Load()), [key, node.func, *node.args], node.keywords)


def as_number(value: Any) -> Any:
    if isinstance(value, pd.Series) and is_text(value):
        refuse_numbers_as_text("it", value)
    return value.astype(float) if getattr(value, "dtype", np.dtype(float)).kind in "biu" else value


def _spelt(value: Any, label: str) -> Any:
    """A comparison with "north" must not pass over "north " in silence."""
    if isinstance(value, pd.Series) and is_text(value):
        for other in value.dropna().unique():
            if other != label and (pair := two_spellings([label, other], by_case=True)):
                raise InputError(f"{pair} are two spellings of one label. Make them the same, or use isin()")
    return value


GUARDS = {"_number": as_number, "_truth": lambda value: value != 0, "_spelt": _spelt}


def apply(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """NumPy would write its result into a spare argument. R reads the second of `log` as the base."""
    if isinstance(function, np.ufunc) and (len(arguments) > function.nin or {"out", "base"} & options.keys()):
        if function is not np.log or len(arguments) + len(options) != 2 or "out" in options:
            raise TypeError(f"{function.__name__} takes {function.nin} argument(s)")
        return np.log(arguments[0]) / np.log(options.get("base", arguments[-1]))
    return function(*arguments, **options)


def with_inputs_lifted(expression: Expression, whole: bool) -> tuple[ast.expr, dict[str, str | Expression]]:
    inputs: dict[str, str | Expression] = dict(expression.columns)
    root = expression.tree

    class Lift(ast.NodeTransformer):
        def visit_Call(self, node: ast.Call) -> ast.AST:
            sees_gaps = not whole and (uses_row_order(node) or called(node) in _ABOUT_GAPS)
            if not sees_gaps and not (operator_of(node) and not (whole and node is root)):
                return self.generic_visit(node)
            alias = f"_lifted{len(inputs)}_"
            inputs[alias] = expression.part(node)
            return ast.Name(alias, ast.Load())

    used = _names(tree := Lift().visit(root))
    return tree, {alias: source for alias, source in inputs.items() if alias in used}


def _names(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _code(tree: ast.expr) -> CodeType:
    return compile(ast.fix_missing_locations(ast.Expression(_Guard().visit(tree))), "<formula>", "eval")


@functools.lru_cache(maxsize=1024)
def compiled(expression: Expression, whole: bool) -> tuple[CodeType, dict[str, str | Expression]]:
    """The code and its inputs by alias. A lag or a `fillna` is an input: it must see the rows with gaps.

    Such an input is itself compiled `whole`.
    """
    tree, inputs = with_inputs_lifted(expression, whole)
    return _code(tree), inputs


def is_choice(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and called(node) in ("where", "ifelse") and len(node.args) == 3


@np.errstate(all="ignore")
def untaken_rows(expression: Expression, alias: str, names: dict[str, Any]) -> Any:
    """The rows in which every use of the input `alias` lies in a branch that is not taken."""
    names = names | GUARDS | {"_call": lambda key, *call, **options: apply(*call, **options)}

    def untaken(node: ast.AST) -> Any:
        if isinstance(node, ast.Name) or alias not in _names(node):
            return alias not in _names(node)
        if not (isinstance(node, ast.Call) and is_choice(node)):
            return functools.reduce(np.logical_and, map(untaken, ast.iter_child_nodes(node)))
        test, yes, no = map(untaken, node.args)
        holds = pd.array(eval(_code(copy.deepcopy(node.args[0])), names)) != 0
        return test & np.where(holds.fillna(False).to_numpy(bool), yes, no)

    return untaken(with_inputs_lifted(expression, False)[0])
