"""The design matrix of a formula's terms, for the training rows and for new ones."""

import collections
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic import Formula

from jaxmetrics.data.formulas.columns import Columns
from jaxmetrics.data.formulas.factors import Categorical, Factor, learn_factor
from jaxmetrics.data.formulas.formula import Term
from jaxmetrics.data.formulas.precedence import TermColumns
from jaxmetrics.data.formulas.probing import depends_on_other_rows
from jaxmetrics.data.formulas.syntax import Expression
from jaxmetrics.data.formulas.variables import Variable
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.memory import refuse_beyond_memory
from jaxmetrics.runtime.padding import from_columns
from jaxmetrics.runtime.partition import Partition

INTERCEPT = "Intercept"
_ENTRIES_PER_NAME = 30

Product = tuple[tuple[int, bool], ...]
"""Factors by position, each with whether it loses its base level."""


class _Block(NamedTuple):
    term: str
    product: Product
    positions: range


@functools.lru_cache(maxsize=256)
def _products(terms: tuple[tuple[int, ...], ...], spanning: frozenset[int]) -> list[list[Product]]:
    """Which factors lose a level in which term, so that the columns are independent. formulaic decides."""
    if not spanning:
        return [[tuple((k, False) for k in term)] for term in terms]
    stand_ins = pd.DataFrame(
        {f"f{k}": ["a", "b"] if k in spanning else [0.0, 1.0] for term in terms for k in term}
    )
    formula = Formula([":".join(f"f{k}" for k in term) or "1" for term in terms], _ordering="none")
    return [
        [
            tuple((int(part.factor.expr[1:]), part.reduced) for part in scoped.factors)
            for scoped in entry.scoped_terms
        ]
        for entry in formula.get_model_matrix(stand_ins).model_spec.structure
    ]


def _term_name(term: Term) -> str:
    return ":".join(part.name for part in term) or INTERCEPT


class Design:
    """Terms, with all that they learnt from the training rows."""

    def __init__(self, terms: Sequence[Term], factors: Mapping[Expression, Factor]) -> None:
        self._terms, self.factors = terms, list(factors.values())
        position = {expression: k for k, expression in enumerate(factors)}
        numbered = tuple(tuple(position[expression] for expression in term) for term in terms)
        spanning = frozenset(k for k, factor in enumerate(self.factors) if factor.spans_constant)
        if any(expression.name == INTERCEPT for expression in factors):
            raise InputError(f"the name {INTERCEPT!r} is the constant's; rename that column")
        self.names: list[str] = []
        self._blocks: list[_Block] = []
        for term, products in zip(terms, _products(numbered, spanning), strict=True):
            for product in products:
                names = [""]
                for k, reduced in product:
                    names = [f"{old}:{new}" for new in self.factors[k].names(reduced) for old in names]
                if names:
                    positions = range(len(self.names), len(self.names) + len(names))
                    self._blocks.append(_Block(_term_name(term), product, positions))
                    self.names += [name[1:] or INTERCEPT for name in names]
        if repeated := [name for name, count in collections.Counter(self.names).items() if count > 1]:
            raise InputError(f"two columns of the design would be named {repeated[0]!r}; rename one")

    @property
    def variables(self) -> list[Variable]:
        return [factor.variable for factor in self.factors]

    @property
    def terms(self) -> dict[str, list[int]]:
        """The positions of each term's columns."""
        positions: dict[str, list[int]] = collections.defaultdict(list)
        for block in self._blocks:
            positions[block.term] += block.positions
            if len(block.product) == 1 and (
                family := self.factors[block.product[0][0]].variable.expression.family
            ):
                positions[family] += block.positions
        return dict(positions)

    @property
    def term_columns(self) -> list[TermColumns]:
        """A base level that the user named is the first of its term's columns to give way."""
        bases = {
            f"{one.variable.name}[{one.base}]"
            for one in self.factors
            if isinstance(one, Categorical) and one.has_named_base
        }
        positions = self.terms

        def is_base(position: int) -> bool:
            return any(base in self.names[position] for base in bases)

        return [
            TermColumns(len(term), tuple(sorted(positions[name], key=is_base)))
            for term in self._terms
            if (name := _term_name(term)) in positions
        ]

    def _parts(
        self, blocks: Sequence[_Block], encoded: Mapping[int, np.ndarray], n: int, rows: slice
    ) -> Iterator[np.ndarray]:
        for block in blocks:
            parts = [self.factors[k].block(encoded[k], rows, reduced) for k, reduced in block.product]
            product = parts[0] if parts else np.ones((1, len(range(n)[rows])))
            for part in parts[1:]:
                product = (part[:, None] * product[None]).reshape(-1, product.shape[1])
            yield product

    def _encode(
        self, blocks: Sequence[_Block], columns: Columns, checked: bool = True
    ) -> dict[int, np.ndarray]:
        needed = {k: self.factors[k] for block in blocks for k, _ in block.product}
        return {k: factor.encode(factor.variable(columns), columns, checked) for k, factor in needed.items()}

    def assemble(self, encoded: Mapping[int, np.ndarray], n: int) -> np.ndarray:
        return from_columns(n, len(self.names), functools.partial(self._parts, self._blocks, encoded, n))

    def on(
        self, encoded: Mapping[int, np.ndarray], rows: np.ndarray
    ) -> tuple["Design", dict[int, np.ndarray]]:
        """For some of the rows. A category that they lack has no column."""
        factors, own = list(self.factors), {k: values[..., rows] for k, values in encoded.items()}
        for k, factor in enumerate(factors):
            if isinstance(factor, Categorical):
                factors[k], own[k] = factor.on(own[k])
        if factors == self.factors:
            return self, own
        return Design(self._terms, {factor.variable.expression: factor for factor in factors}), own

    def keeps_coding(self, encoded: Mapping[int, np.ndarray], partition: Partition) -> np.ndarray:
        """For each group, whether its own design is this one less some columns of zeros."""
        keeps = np.ones(partition.count, bool)
        for k, factor in enumerate(self.factors):
            for level in factor.needed_levels if isinstance(factor, Categorical) else ():
                keeps &= np.bincount(partition.codes[encoded[k] == level], minlength=partition.count) > 0
        return keeps

    def matrix(self, columns: Columns, n: int) -> np.ndarray:
        return self.assemble(self._encode(self._blocks, columns), n)

    def _blocks_with(self, name: str) -> list[_Block]:
        return [b for b in self._blocks if any(name in self.factors[k].variable.inputs for k, _ in b.product)]

    def positions_with(self, name: str) -> list[int]:
        """The columns that depend on the input `name`."""
        return [position for block in self._blocks_with(name) for position in block.positions]

    def inputs_with(self, name: str) -> set[str]:
        """The inputs of those columns."""
        factors = (self.factors[k] for block in self._blocks_with(name) for k, _ in block.product)
        return {other for factor in factors for other in factor.variable.inputs}

    def averages_with(self, name: str, columns: Columns, shares: np.ndarray) -> np.ndarray:
        """Of those columns, when the input `name` has one value in all the rows.

        A factor of that input alone is then found from one row, so its many dummies cost little.
        """
        averages, one_row = [np.empty(0)], {name: columns[name][:1]}
        for block in self._blocks_with(name):
            operands: list[Any] = [shares, [0]]
            for axis, (k, reduced) in enumerate(block.product, 1):
                factor = self.factors[k]
                own = one_row if factor.variable.inputs == [name] else columns
                part = factor.block(factor.encode(factor.variable(own), own), slice(None), reduced)
                operands += [part[:, 0], [axis]] if own is one_row else [part, [axis, 0]]
            axes = list(range(len(block.product), 0, -1))
            averages.append(np.einsum(*operands, axes, optimize=len(block.positions) > 1).ravel())
        return np.concatenate(averages)

    def columns_with(self, name: str, columns: Columns, checked: bool = True) -> np.ndarray:
        """Those columns, as `(k, n)`. Unchecked, they are NaN in the rows where they are not defined."""
        blocks, n = self._blocks_with(name), len(columns[name])
        encoded = self._encode(blocks, columns, checked)
        values = np.concatenate([np.empty((0, n)), *self._parts(blocks, encoded, n, slice(None))])
        for codes in (codes for codes in encoded.values() if codes.ndim == 1):
            values[:, codes < 0] = np.nan
        return values


def is_bound_to_rows(factor: Factor, columns: Columns) -> bool:
    """Whether its value in a row depends on the other rows."""
    variable = factor.variable
    inputs = {name: columns[name] for name in variable.inputs}
    return variable.has_bound_input or (
        not variable.is_plain and depends_on_other_rows(lambda own: factor.encode(variable(own), own), inputs)
    )


def _refuse_too_wide(terms: Sequence[Term], factors: Mapping[Expression, Factor], n: int) -> None:
    widths = {term: math.prod(factors[expression].width for expression in term) for term in terms}
    if widths:
        widest, p = max(widths, key=widths.__getitem__), sum(widths.values())
        cause = f"{_term_name(widest)} alone makes {widths[widest]:,} columns"
        advice = (
            cause if widths[widest] > p / 2 else "A pyarrow Dataset or a Polars LazyFrame is read in batches"
        )
        refuse_beyond_memory(
            f"a design of {n:,} rows and {p:,} columns", p * (n + 3 * min(n, p) + _ENTRIES_PER_NAME), advice
        )


def learn_design(
    terms: Sequence[Term], variables: Mapping[Expression, Variable], columns: Columns
) -> tuple[Design, dict[int, np.ndarray]]:
    """The design, and its factors' values on the training rows for `assemble`."""
    learnt = {expression: learn_factor(variable, columns) for expression, variable in variables.items()}
    factors = {expression: factor for expression, (factor, _) in learnt.items()}
    _refuse_too_wide(terms, factors, max((encoded.shape[-1] for _, encoded in learnt.values()), default=0))
    design = Design(terms, factors)
    return design, {k: encoded for k, (_, encoded) in enumerate(learnt.values())}
