"""A nonlinear formula as `jax.numpy` code on a few columns.

Each part of a formula that holds no parameter is one of those columns. So it is checked, and may use text
or a stateful transformation, just as in a linear model.
"""

import ast
import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping
from types import CodeType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmetrics.data.formulas.dialects import spelt_here
from jaxmetrics.data.formulas.formula import Parsed, read_outcome
from jaxmetrics.data.formulas.frames import Frame, suggestion
from jaxmetrics.data.formulas.functions import callers_names
from jaxmetrics.data.formulas.lagging import OPERATORS
from jaxmetrics.data.formulas.logic import parse_expression
from jaxmetrics.data.formulas.syntax import Expression, Shielded, checked_formula
from jaxmetrics.models.nonlinear.curves import CURVES, Curve
from jaxmetrics.runtime.faults import InputError

_ROW_WISE = {name for name, value in vars(np).items() if isinstance(value, np.ufunc) and hasattr(jnp, name)}
_FUNCTIONS = (
    {name: getattr(jnp, name) for name in (*_ROW_WISE, "where", "clip", "sinc")}
    | {"ifelse": jnp.where, "I": lambda value: value, "sigmoid": jax.nn.sigmoid, "expit": jax.nn.sigmoid}
    | {"softplus": jax.nn.softplus, "erf": jax.lax.erf}
    | {"log": lambda value, base=None: jnp.log(value) if base is None else jnp.log(value) / jnp.log(base)}
)
_KINKED = {"abs", "absolute", "clip", "fabs", "fmax", "fmin", "maximum", "minimum"}
_PREFIXES = ("np.", "numpy.", "jnp.", "math.")


@dataclasses.dataclass(frozen=True)
class Equation:
    """`function(params, X)`, where the columns of `X` are `parsed.terms`.

    Attributes:
        thresholds: For each parameter inside an indicator, the column that it is compared with.
        row_wise: Whether a row's mean surely depends on that row alone, so that rows can be added as padding.
        kinks: The parameters that place a kink, as `c` does in `minimum(x, c)`.
    """

    text: str
    parsed: Parsed
    function: Callable[[Any, Any], Any]
    thresholds: Mapping[str, int]
    row_wise: bool
    kinks: frozenset[str] = frozenset()


def _number(value: Any) -> Any:
    return jnp.asarray(value, float)


@functools.lru_cache(maxsize=256)
def _compiled(source: str) -> CodeType:
    return compile(source, "<formula>", "eval")


@dataclasses.dataclass(frozen=True)
class Code:
    source: str
    own: Mapping[str, Any]

    def __call__(self, params: Any, X: Any) -> Any:
        names = _FUNCTIONS | {"_number": _number, "_params": params, "_X": X}
        try:
            return eval(_compiled(self.source), names | dict(self.own))
        except (ArithmeticError, IndexError, TypeError, ValueError) as error:
            if self.own:
                raise
            raise InputError(f"cannot evaluate the formula: {error}") from error


class _Translator(ast.NodeTransformer):
    def __init__(self, right: Expression, parameters: Collection[str], columns: Collection[str]) -> None:
        self.right, self.parameters, self.columns = right, parameters, columns
        self.features: dict[Expression, int] = {}
        self.thresholds: dict[str, int] = {}
        self.unknown_functions: dict[str, str] = {}
        self.used: set[str] = set()
        self.kinks: set[str] = set()

    def _holds(self, node: ast.AST, names: Collection[str]) -> bool:
        return any(isinstance(part, ast.Name) and part.id in names for part in ast.walk(node))

    def _is_feature(self, node: ast.AST) -> bool:
        return not self._holds(node, self.parameters) and self._holds(node, dict(self.right.columns))

    def _feature(self, node: ast.expr) -> int:
        return self.features.setdefault(self.right.part(node), len(self.features))

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.expr) and self._is_feature(node):
            return parse_expression(f"_X[:, {self._feature(node)}]")
        return super().visit(node)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id in self.parameters:
            self.used.add(node.id)
            return parse_expression(f"_params[{node.id!r}]")
        # A variable left over from other code must not stand in for a parameter that `start` forgot.
        if node.id != "pi":
            known = [*self.columns, *self.parameters]
            raise InputError(
                f"{node.id!r} is not a column, nor a parameter in start or fixed{suggestion(node.id, known)}"
            )
        return ast.Constant(np.pi)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        return (
            ast.Constant(np.pi)
            if ast.unparse(node) in [f"{prefix}pi" for prefix in _PREFIXES]
            else self.generic_visit(node)
        )

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name = functools.reduce(str.removeprefix, _PREFIXES, ast.unparse(node.func))
        if name in _KINKED and self._holds(node, dict(self.right.columns)):
            self.kinks.update(one for one in self.parameters if self._holds(node, [one]))
        if name not in _FUNCTIONS:
            self.unknown_functions[name] = self.right.part(node.func).name
        return ast.Call(ast.Name(name), [*map(self.visit, node.args)], [*map(self.visit, node.keywords)])

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        sides, parts = [node.left, *node.comparators], []
        for left, operator, right in zip(sides, node.ops, sides[1:], strict=False):
            parameter, column = (right, left) if self._is_feature(left) else (left, right)
            ordering = isinstance(operator, ast.Lt | ast.LtE | ast.Gt | ast.GtE)
            if self._holds(parameter, self.parameters) or self._holds(column, self.parameters):
                name = getattr(parameter, "id", "")
                if name not in self.parameters or not ordering or not self._is_feature(column):
                    raise InputError(
                        "write an indicator with the parameter alone on one side, as in (q > c); "
                        f"got {self.right.part(node).name}"
                    )
                if self.thresholds.setdefault(name, self._feature(column)) != self._feature(column):
                    raise InputError(f"the threshold {name} must be compared with one variable")
            first, second = (
                ast.unparse(self.visit(parse_expression(ast.unparse(side)))) for side in (left, right)
            )
            comparison = ast.Compare(parse_expression(first), [operator], [parse_expression(second)])
            parts.append(f"_number({ast.unparse(comparison)})")
        return parse_expression(" * ".join(parts))

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        logic = {ast.BitAnd: "minimum", ast.BitOr: "maximum"}.get(type(node.op))
        left, right = self.visit(node.left), self.visit(node.right)
        if logic is None:
            # Python's integers have no limit, and 9^9^9 would never end.
            return ast.BinOp(
                ast.Constant(float(left.value)) if isinstance(getattr(left, "value", None), int) else left,
                node.op,
                right,
            )
        return ast.Call(ast.Name(logic), [left, right], [])

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        operand = self.visit(node.operand)
        return (
            ast.BinOp(ast.Constant(1), ast.Sub(), operand)
            if isinstance(node.op, ast.Invert)
            else ast.UnaryOp(node.op, operand)
        )

    def generic_visit(self, node: ast.AST) -> ast.AST:
        is_number = isinstance(node, ast.Constant) and isinstance(node.value, int | float | None)
        if isinstance(node, ast.expr) and not is_number and not isinstance(node, ast.Subscript):
            raise InputError(
                f"a nonlinear formula cannot hold {self.right.part(node).name}; write a function instead"
            )
        return super().generic_visit(node)


def ready_made(formula: str, columns: Collection[str]) -> tuple[Curve, ast.expr] | None:
    """The curve and its argument, if the right side is one such as `logistic(x)`."""
    text = Shielded(formula, columns)
    tree = text.expression(text.sides()[1]).tree
    if isinstance(tree, ast.Call) and len(tree.args) == 1 and (curve := CURVES.get(ast.unparse(tree.func))):
        return curve, tree.args[0]
    return None


@functools.lru_cache(maxsize=256)
def _translated(
    formula: str, columns: tuple[str, ...], names: tuple[str, ...]
) -> tuple[Equation, str, Mapping[str, str]]:
    """The equation without the user's functions, its source, and how it spells each of those."""
    curve = ready_made(formula, columns)
    text = Shielded(formula, [name for name in columns if curve or name not in names])
    left, code = text.sides()
    right, outcome = text.expression(code), read_outcome(text, left) if left else None
    if curve:
        right = right.part(parse_expression(curve[0].code.format(f"({ast.unparse(curve[1])})")))
        formula = f"{outcome.name if outcome else ''} ~ {right.name}"
    translator = _Translator(right, names, columns)
    source = ast.unparse(ast.fix_missing_locations(translator.visit(right.tree)))
    if unused := [name for name in names if name not in translator.used]:
        raise InputError(f"the parameter {unused[0]!r} is not in the formula")
    features = (
        dataclasses.replace(feature, may_be_infinite=column not in translator.thresholds.values())
        for feature, column in translator.features.items()
    )
    parsed = Parsed(outcome, tuple((feature,) for feature in features))
    unknown = translator.unknown_functions
    equation = Equation(
        formula, parsed, Code(source, {}), translator.thresholds, not unknown, frozenset(translator.kinks)
    )
    return equation, source, unknown


def from_formula(formula: str, frame: Frame, names: Collection[str]) -> Equation:
    equation, source, unknown = _translated(checked_formula(formula), frame.names, tuple(names))
    caller = callers_names() if unknown else {}
    for name, shown in unknown.items():
        if not callable(caller.get(name)):
            if name in OPERATORS:
                raise InputError(f"{name} takes columns, and no parameter: write b * {name}(x)")
            advice = spelt_here(f"{name}(") or suggestion(name, _FUNCTIONS)
            raise InputError(f"the formula calls an unknown function {shown!r}{advice}")
    return dataclasses.replace(equation, function=Code(source, {name: caller[name] for name in unknown}))
