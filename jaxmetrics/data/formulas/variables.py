"""An expression evaluated on columns, in the same way for new rows as for those that it first saw."""

import ast
import dataclasses
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from pandas.api.typing import SeriesGroupBy

from jaxmetrics.data.formulas.columns import (
    Columns,
    as_column,
    gaps,
    inputs_on_rows,
    is_numeric,
    numbers,
    refuse_nonfinite,
    refuse_numbers_as_text,
    rows_where,
)
from jaxmetrics.data.formulas.dialects import spelt_here
from jaxmetrics.data.formulas.evaluation import (
    GUARDS,
    apply,
    called,
    compiled,
    is_choice,
    untaken_rows,
    uses_row_order,
    with_inputs_lifted,
)
from jaxmetrics.data.formulas.frames import Frame
from jaxmetrics.data.formulas.functions import SUMMARIES, Scope
from jaxmetrics.data.formulas.lagging import arguments_of, operator_of
from jaxmetrics.data.formulas.probing import depends_on_other_rows
from jaxmetrics.data.formulas.syntax import Expression
from jaxmetrics.runtime.faults import InputError


class Variable:
    """An expression, with the means, knots and the like that it learns when first evaluated."""

    def __init__(
        self, expression: Expression, frame: Frame, caller: Mapping[str, Any], whole: bool = False
    ) -> None:
        self.expression, self.name, self._whole = expression, expression.name, whole
        self._scope = None if expression.is_column else Scope(expression, frame, caller)
        if not expression.columns:
            raise InputError(f"{self.name} uses no column of the data")
        self._memory: dict[str, Any] = {}
        self._categories: dict[str, pd.CategoricalDtype] | None = None
        self._neighbours, self._has_probed, self._is_bound = frame.neighbours, False, False
        sources = compiled(expression, whole)[1]
        self._aliases = {
            alias: source if isinstance(source, str) else source.name for alias, source in sources.items()
        }
        self._lifted = {
            source.name: _lift(source, frame, caller)
            for source in sources.values()
            if isinstance(source, Expression)
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        """In a fit that 0.1.0 pickled, `lag` goes by rows."""
        vars(self).update(
            {"_categories": {}, "_neighbours": None, "_has_probed": True, "_is_bound": False} | state
        )
        if "_neighbours" not in state and self._whole and self._scope:
            source = re.sub(r"(?<![\w.])lag\(", "_row_lag(", self.expression.source)
            self.expression = dataclasses.replace(self.expression, source=source)
            self._scope.captured["_row_lag"] = self._scope.captured.get("lag", TRANSFORMS["lag"])

    @property
    def inputs(self) -> list[str]:
        return list(self._aliases.values())

    @property
    def _nodes(self) -> list[ast.AST]:
        return [] if self.expression.is_column else list(ast.walk(self.expression.tree))

    @property
    def looks_across_rows(self) -> bool:
        """Whether it takes values from other rows, within groups or not."""
        return any(
            uses_row_order(node) or operator_of(node) or called(node) == "groupby" for node in self._nodes
        )

    @property
    def is_plain(self) -> bool:
        """Whether it is arithmetic and our own functions, which surely work row by row."""
        if self._scope is None:
            return True
        nodes, known = (
            list(ast.walk(with_inputs_lifted(self.expression, self._whole)[0])),
            self._scope.names(),
        )
        return not (
            any(map(callable, self._scope.captured.values()))
            or any(isinstance(node, ast.Attribute | ast.Subscript | ast.Lambda) for node in nodes)
            or any(isinstance(node, ast.Call) and called(node) not in known for node in nodes)
        )

    @property
    def has_bound_input(self) -> bool:
        """Whether a lag or a `fillna` in it acts on values that depend on the other rows, as ranks do."""
        return self._is_bound or any(lifted.has_bound_input for lifted in self._lifted.values())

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
            if isinstance(tree, ast.Call) and tree.args and called(tree) in ("C", "factor")
            else tree
        )
        return self.expression.part(inner).name == name

    def read(self, frame: Frame, columns: dict[str, pd.Series]) -> None:
        """Add the inputs, on all the rows of `frame`, to `columns`."""
        for name in self.inputs:
            if lifted := self._lifted.get(name):
                columns[name] = lifted.on_frame(frame)  # each learns for itself, though another has its name
            else:
                columns[name] = frame[name]

    @property
    def chooses(self) -> bool:
        return any(map(is_choice, self._nodes))

    def rows_without(self, name: str, columns: Columns) -> np.ndarray | bool:
        """The rows in which the input `name` is not read, since `where` takes its other branch."""
        if (
            self._scope is None
            or self._whole
            or not self.is_plain
            or any(called(node) in SUMMARIES for node in self._nodes)
        ):
            return False
        given = {alias: columns[own] for alias, own in self._aliases.items()}
        alias = next(alias for alias, own in self._aliases.items() if own == name)
        return untaken_rows(self.expression, alias, self._scope.names() | given)

    def as_input(self, columns: Columns, seen: Callable[[Any], None] | None = None) -> pd.Series:
        """The value as one column, for another variable to read."""
        value = self(columns, seen)
        value = value if type(value) is pd.Series else getattr(value, "__wrapped__", value)
        if np.shape(value) != (len(next(iter(columns.values()))),):
            advice = spelt_here(self.name) or "; put C(), poly() or a spline outside a lag"
            raise InputError(f"{self.name} must be one plain column here, with a value for each row{advice}")
        return as_column(value)

    def probe(self, columns: Columns, value: pd.Series) -> None:
        """On the training rows, which are not kept for later."""

        def comparable(columns: Columns) -> np.ndarray:
            own = self.as_input(columns)
            return numbers(self.name, own) if is_numeric(value) else pd.Index(value.unique()).get_indexer(own)

        if not self._has_probed and not self.is_plain and len(value):
            self._has_probed, self._is_bound = True, depends_on_other_rows(comparable, columns)

    def on_frame(self, frame: Frame) -> pd.Series:
        """On all its rows, with their gaps."""
        inputs, groupings = read_inputs(frame, [self]), []
        value = self.as_input(
            inputs, lambda one: groupings.append(one) if isinstance(one, SeriesGroupBy) else None
        )
        if not any(map(uses_row_order, self._nodes)):
            self.probe(inputs, value)
        elif self._neighbours:
            groups = groupings[0].ngroup().to_numpy() if groupings else None
            self._neighbours.refuse_other_order(frame, groups, self.name)
        return value

    def _as_trained(self, name: str, column: pd.Series) -> pd.Series:
        """A categorical column keeps the order and the codes that it first had."""
        if (dtype := (self._categories or {}).get(name)) is None or column.dtype is dtype:
            return column
        unseen = pd.Index(list(column.dropna().unique())).difference(dtype.categories)
        if len(unseen) and ".codes" in self.expression.source:
            raise InputError(f"{name} has a category that is not among the fit's: {unseen[0]!r}")
        levels = dtype.categories.append(unseen) if len(unseen) else dtype.categories
        return pd.Series(pd.Categorical.from_codes(levels.get_indexer(column), levels, dtype.ordered))

    def __call__(self, columns: Columns, seen: Callable[[Any], None] | None = None) -> Any:
        """`seen` is shown the result of each call."""
        if self._scope is None:
            return columns[self.inputs[0]]
        if self._categories is None:
            kinds = {name: columns[name].dtype for name in self.inputs if columns[name].dtype == "category"}
            self._categories = {
                name: kind for name, kind in kinds.items() if kind.ordered or not self.is_plain
            }
        given = {alias: self._as_trained(name, columns[name]) for alias, name in self._aliases.items()}
        n = len(next(iter(given.values())))

        def call(key: str, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
            if getattr(function, "__is_stateful_transform__", False):
                return function(*arguments, _state=self._memory.setdefault(key, {}), **options)
            if key in self._memory:
                return self._memory[key]
            value = apply(function, *arguments, **options)
            # A summary such as `x.mean()` belongs to the training rows.
            if pd.api.types.is_scalar(value) or (type(value) is np.ndarray and value.shape[:1] != (n,)):
                self._memory[key] = value
            if seen:
                seen(value)
            return value

        names = self._scope.names() | given | GUARDS | {"_call": call}
        # Elsewhere a NaN is reported with its count of rows. Here it would pass for a gap.
        fault = "raise" if self._whole else "ignore"
        try:
            with np.errstate(all="ignore"), np.errstate(invalid=fault, divide=fault):  # type: ignore[arg-type]
                return eval(compiled(self.expression, self._whole)[0], names)
        except Exception as error:
            for name in self.inputs:
                if not is_numeric(columns[name]):
                    refuse_numbers_as_text(name, columns[name])
            cause = f"{type(error).__name__}: {error}".rstrip(".")
            raise InputError(f"cannot evaluate {self.name}: {cause}{spelt_here(self.name)}") from error


class Lagged:
    """`lag`, `lead` or `diff` of a variable, by time within unit."""

    def __init__(self, expression: Expression, frame: Frame, caller: Mapping[str, Any]) -> None:
        call = expression.tree
        assert isinstance(call, ast.Call)
        assert frame.neighbours is not None
        values, periods = map(expression.part, arguments_of(call))
        self.name, self._operator, self._neighbours = expression.name, operator_of(call), frame.neighbours
        self._inner = Variable(values, frame, caller)
        k = None if periods.columns else eval(periods.source, Scope(periods, frame, caller).names())
        if not isinstance(k, int | float | np.number) or not -(2**31) < k < 2**31 or k != int(k):
            raise InputError(f"{self.name} needs a whole number of periods. Several are written lag(x, 1:4)")
        self._periods = -int(k) if self._operator == "lead" else int(k)

    has_learnt = True

    @property
    def has_bound_input(self) -> bool:
        return self._inner.has_bound_input

    def on_frame(self, frame: Frame) -> pd.Series:
        earlier = self._neighbours.earlier(frame, self._periods, self.name)
        inputs = read_inputs(frame, [self._inner])
        known = ~gaps(inputs.values(), len(frame))
        if not known.any():
            return pd.Series(np.full(len(frame), np.nan))
        values = self._inner.as_input(inputs := inputs_on_rows(inputs, rows_where(known)))
        self._inner.probe(inputs, values)
        if is_numeric(values) or self._operator == "diff":
            refuse_nonfinite(self._inner.name, numbers(self._inner.name, values))
        places = np.append(np.where(known, known.cumsum() - 1, -1), -1)

        def at(rows: np.ndarray) -> pd.Series:
            return as_column(pd.array(values, copy=False).take(places[rows], allow_fill=True))

        if self._operator != "diff":
            return at(earlier)
        return pd.Series(numbers(self.name, at(np.arange(len(frame)))) - numbers(self.name, at(earlier)))


def _lift(expression: Expression, frame: Frame, caller: Mapping[str, Any]) -> Variable | Lagged:
    name = operator_of(expression.tree)
    if name and name not in Scope(expression, frame, caller).captured:
        return Lagged(expression, frame, caller)
    return Variable(expression, frame, caller, whole=True)


def _with_unread_gaps_filled(name: str, columns: Columns, variables: Iterable[Variable]) -> pd.Series:
    """As in R, a gap in the branch that is not taken costs no row. Any value would do for it."""
    unread = columns[name].isna().to_numpy()
    for variable in variables:
        if name in variable.inputs and unread.any():
            unread = unread & variable.rows_without(name, columns)
    known = columns[name].dropna()
    return columns[name].mask(unread, known.iloc[0] if len(known) else 0.0) if unread.any() else columns[name]


def read_inputs(frame: Frame, variables: Collection[Variable]) -> dict[str, pd.Series]:
    columns: dict[str, pd.Series] = {}
    for variable in variables:
        variable.read(frame, columns)
    if any(variable.chooses for variable in variables):
        columns |= {name: _with_unread_gaps_filled(name, columns, variables) for name in columns}
    return columns
