"""An expression evaluated on columns, in the same way for new rows as for those that it first saw."""

import ast
import functools
from collections.abc import Callable, Mapping
from types import CodeType
from typing import Any

import numpy as np
import pandas as pd

from jaxmetrics.models.formulas.frames import Frame, is_numeric, is_text, refuse_numbers_as_text
from jaxmetrics.models.formulas.functions import Scope
from jaxmetrics.models.formulas.syntax import Expression

Columns = Mapping[str, pd.Series]

_ACROSS_ROWS = {"lag", "shift", "diff", "pct_change", "cumsum", "cumprod", "ffill", "bfill", "interpolate"}
_WINDOWS = {"rolling", "expanding", "ewm"}
_ABOUT_GAPS = {"fillna", "isna", "notna", "isnull", "notnull", "isnan", "nan_to_num"}


def _called(node: ast.AST | None) -> str:
    return getattr(node.func, "attr", getattr(node.func, "id", "")) if isinstance(node, ast.Call) else ""


def _uses_row_order(node: ast.AST) -> bool:
    receiver = getattr(getattr(node, "func", None), "value", None)
    return _called(node) in _ACROSS_ROWS or _called(receiver) in _WINDOWS


def _wrapped(function: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(function, ast.Load()), list(arguments), [])


class _Guard(ast.NodeTransformer):
    """Make arithmetic work on floats and logic on booleans, and route calls through the variable's memory."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        cast = "_truth" if isinstance(node.op, ast.BitAnd | ast.BitOr) else "_number"
        left: ast.expr = _wrapped(cast, self.visit(node.left))
        if isinstance(node.op, ast.Pow):  # Python's integers have no limit, and 9^9^9 would never end
            left = ast.BinOp(left, ast.Mult(), ast.Constant(1.0))
        return ast.BinOp(left, node.op, _wrapped(cast, self.visit(node.right)))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        cast = "_truth" if isinstance(node.op, ast.Invert) else "_number"
        return ast.UnaryOp(node.op, _wrapped(cast, self.visit(node.operand)))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        key = ast.Constant(ast.unparse(node))
        self.generic_visit(node)
        return ast.Call(ast.Name("_call", ast.Load()), [key, node.func, *node.args], node.keywords)

    def visit_Lambda(self, node: ast.expr) -> ast.expr:
        return node

    visit_ListComp = visit_GeneratorExp = visit_DictComp = visit_SetComp = visit_Lambda


def _number(value: Any) -> Any:
    if isinstance(value, pd.Series) and is_text(value):
        refuse_numbers_as_text("it", value)
    return value.astype(float) if getattr(value, "dtype", np.dtype(float)).kind in "biu" else value


def _truth(value: Any) -> Any:
    return value != 0


@functools.lru_cache(maxsize=1024)
def _compiled(expression: Expression, whole: bool) -> tuple[CodeType, dict[str, str | Expression]]:
    """The code and its inputs by alias. A lag or a `fillna` is an input: it must see the rows with gaps."""
    inputs: dict[str, str | Expression] = dict(expression.columns)

    class Lift(ast.NodeTransformer):
        def visit_Call(self, node: ast.Call) -> ast.AST:
            if not (_uses_row_order(node) or _called(node) in _ABOUT_GAPS):
                return self.generic_visit(node)
            alias = f"_lifted{len(inputs)}_"
            inputs[alias] = expression.part(node)
            return ast.Name(alias, ast.Load())

    tree = expression.tree if whole else Lift().visit(expression.tree)
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    code = compile(ast.fix_missing_locations(ast.Expression(_Guard().visit(tree))), "<formula>", "eval")
    return code, {alias: source for alias, source in inputs.items() if alias in used}


class Variable:
    """An expression, with the means, knots and the like that it learns when first evaluated."""

    def __init__(
        self, expression: Expression, frame: Frame, caller: Mapping[str, Any], whole: bool = False
    ) -> None:
        self.expression, self.name, self._whole = expression, expression.name, whole
        self._scope = None if expression.is_column else Scope(expression, frame, caller)
        if not expression.columns:
            raise ValueError(f"{self.name} uses no column of the data")
        self._memory: dict[str, Any] = {}
        sources = _compiled(expression, whole)[1]
        self._aliases = {
            alias: source if isinstance(source, str) else source.name for alias, source in sources.items()
        }
        self._lifted = {
            source.name: Variable(source, frame, caller, whole=True)
            for source in sources.values()
            if isinstance(source, Expression)
        }

    @property
    def inputs(self) -> list[str]:
        return list(self._aliases.values())

    @property
    def uses_row_order(self) -> bool:
        nodes = [] if self.expression.is_column else list(ast.walk(self.expression.tree))
        return any(map(_uses_row_order, nodes)) and "groupby" not in map(_called, nodes)

    @property
    def looks_across_rows(self) -> bool:
        """Whether it takes values from other rows, within groups or not."""
        nodes = list(ast.walk(self.expression.tree))
        return any(map(_uses_row_order, nodes)) or "groupby" in map(_called, nodes)

    @property
    def has_learnt(self) -> bool:
        """Whether it remembers something of a column, such as its mean or a spline's knots."""
        aliases = [*dict(self.expression.columns), *self._aliases]
        return any(lifted.has_learnt for lifted in self._lifted.values()) or any(
            any(alias in call for alias in aliases) and (not isinstance(value, dict) or bool(value))
            for call, value in self._memory.items()
        )

    def codes_input(self, name: str) -> bool:
        """Whether this is the input `name` itself, or `C()` of it."""
        tree = self.expression.tree
        inner = (
            tree.args[0]
            if isinstance(tree, ast.Call) and tree.args and _called(tree) in ("C", "factor")
            else tree
        )
        return self.expression.part(inner).name == name

    def read(self, frame: Frame, columns: dict[str, pd.Series]) -> None:
        """Add the inputs, on all the rows of `frame`, to `columns`."""
        for name in self.inputs:
            if name in columns:
                continue
            if lifted := self._lifted.get(name):
                values = lifted({source: frame[source] for source in lifted.inputs})
                columns[name] = Frame({name: values})[name]
            else:
                columns[name] = frame[name]

    def __call__(self, columns: Columns) -> Any:
        given = {alias: columns[name] for alias, name in self._aliases.items()}
        if self._scope is None:
            return next(iter(given.values()))
        n = len(next(iter(given.values())))

        def call(key: str, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
            if getattr(function, "__is_stateful_transform__", False):
                return function(*arguments, _state=self._memory.setdefault(key, {}), **options)
            if key in self._memory:
                return self._memory[key]
            value = function(*arguments, **options)
            # A summary such as `x.mean()` belongs to the training rows.
            if pd.api.types.is_scalar(value) or (type(value) is np.ndarray and value.shape[:1] != (n,)):
                self._memory[key] = value
            return value

        names = self._scope.names() | given | {"_call": call, "_number": _number, "_truth": _truth}
        # Elsewhere a NaN is reported with its count of rows. Here it would pass for a gap.
        fault = "raise" if self._whole else "ignore"
        try:
            with np.errstate(all="ignore"), np.errstate(invalid=fault, divide=fault):  # type: ignore[arg-type]
                return eval(_compiled(self.expression, self._whole)[0], names)
        except Exception as error:
            for name in self.inputs:
                if not is_numeric(columns[name]):
                    refuse_numbers_as_text(name, columns[name])
            raise ValueError(f"cannot evaluate {self.name}: {type(error).__name__}: {error}") from error
