"""A formula on data that is too large for memory: its design, and passes over its rows."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from jaxmetrics.data.fingerprints import Fingerprints
from jaxmetrics.data.formulas.design import Design, is_bound_to_rows, learn_design
from jaxmetrics.data.formulas.factors import Categorical, learn_factor
from jaxmetrics.data.formulas.formula import Parsed
from jaxmetrics.data.formulas.frames import Frame
from jaxmetrics.data.formulas.functions import callers_names
from jaxmetrics.data.formulas.variables import Variable
from jaxmetrics.data.problem import Problem, outcome_values, variables_of
from jaxmetrics.data.sample import Sample, select_rows
from jaxmetrics.data.source import Source
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.memory import refuse_beyond_memory
from jaxmetrics.runtime.progress import progress_bar

_CHUNK_ELEMENTS = 2**21
_LEAST_ROWS_PER_COLUMN = 4
_EXAMPLE_ROWS = 32


@dataclasses.dataclass(frozen=True)
class Tally:
    rows: int
    used: int
    nobs: float
    left_out: dict[str, int]


@dataclasses.dataclass
class Reader:
    """The rows that a fit uses. `roles` are the columns, besides the formula's, whose gaps remove rows."""

    source: Source
    variables: Sequence[Variable]
    weights: Any
    freq_weights: Any
    roles: Sequence[str]
    progress: bool
    tally: Tally | None = None
    """Known after the first whole pass."""
    _fingerprints: Fingerprints | None = None

    @property
    def names(self) -> list[str]:
        """The columns that every pass reads."""
        names = {column for variable in self.variables for _, column in variable.expression.columns}
        return sorted(
            names | {name for name in (self.weights, self.freq_weights, *self.roles) if name is not None}
        )

    def sample_of(self, chunk: nw.DataFrame[Any]) -> Sample:
        frame = Frame(chunk.to_native())
        others = [frame.option(name, name) for name in self.roles]
        return select_rows(frame, self.variables, self.weights, self.freq_weights, others, allow_empty=True)

    def chunks(
        self, purpose: str, width: int = 0, more: Sequence[str] = (), in_order: bool = False
    ) -> Iterator[tuple[nw.DataFrame[Any], Sample, int]]:
        """Each chunk that has rows to use, its sample and its first row. A row makes `width` numbers.

        The rows must be those of the earlier passes, and if asked `in_order`.
        """
        names = {*self.names, *more}
        self._fingerprints = self._fingerprints or Fingerprints()
        check = self._fingerprints.of_pass(in_order)
        width = max(width, len(names)) + 2
        rows = max(2 ** ((_CHUNK_ELEMENTS // width).bit_length() - 1), _LEAST_ROWS_PER_COLUMN * width)
        first, used, nobs, left_out = 0, 0, 0.0, collections.Counter[str]()
        with progress_bar(self.tally and self.tally.rows, "row", self.progress, purpose) as bar:
            for chunk in self.source.chunks(names, rows):
                sample = self.sample_of(chunk)
                check.add([sample.frame[name] for name in self.names])
                if len(sample):
                    yield chunk, sample, first
                first, used, nobs = first + len(chunk), used + len(sample), nobs + sample.counts.sum()
                left_out.update(sample.left_out)
                bar.update(len(chunk))
        check.finish()
        tally = Tally(first, used, nobs, dict(left_out))
        if not used:
            causes = ", ".join(f"{count:,} {why}" for why, count in left_out.items() if count)
            raise InputError(f"no rows are left of {first:,}" + (f": {causes}" if causes else ""))
        self.tally = tally

    def counted(self) -> Tally:
        if self.tally is None:
            collections.deque(self.chunks("counting"), maxlen=0)
        assert self.tally is not None
        return self.tally


@dataclasses.dataclass(frozen=True)
class Stream:
    """`examples` are a few rows, among them one of each category."""

    reader: Reader
    formula: str
    outcome: Variable
    design: Design
    examples: Sample

    @property
    def example_rows(self) -> np.ndarray:
        return self.design.matrix(self.examples.columns, len(self.examples))

    def _pieces(
        self, purpose: str, more: Sequence[str], in_order: bool
    ) -> Iterator[tuple[Problem, np.ndarray, int]]:
        for chunk, sample, first in self.reader.chunks(purpose, len(self.design.names), more, in_order):
            try:
                y = outcome_values(self.outcome, sample.columns)
                X = self.design.matrix(sample.columns, len(sample))
            except ValueError as error:
                raise InputError(f"{error} (in rows {first:,} to {first + len(chunk) - 1:,})") from error
            yield Problem(self.formula, self.outcome.name, y, sample), X, first

    def batches(
        self, purpose: str, more: Sequence[str] = (), in_order: bool = False
    ) -> Iterator[tuple[Problem, np.ndarray]]:
        """One pass. Each batch's frame also has the columns named in `more`."""
        return (piece[:2] for piece in self._pieces(purpose, more, in_order))

    def by_row(self, coefs: np.ndarray, name: str) -> pd.DataFrame:
        """`"fitted"` or `"resid"`, with a column for each row of `coefs`, by position in the data."""
        tally, done = self.reader.counted(), 0
        refuse_beyond_memory(f"{name} for {tally.used:,} rows", tally.used * (len(coefs) + 1))
        table = np.empty((tally.used, len(coefs)))
        index = np.empty(tally.used, int) if tally.used < tally.rows else None
        for problem, X, first in self._pieces(name, (), in_order=True):
            own, done = slice(done, done + len(X)), done + len(X)
            table[own] = problem.y[:, None] - X @ coefs.T if name == "resid" else X @ coefs.T
            if index is not None:
                index[own] = first + problem.sample.index
        return pd.DataFrame(table, index, copy=False)


def _refuse(variable: Variable) -> InputError:
    return InputError(
        f"{variable.name} needs the whole column, and this data is read in batches. Make it a column first"
    )


def _categories(variables: Sequence[Variable], sample: Sample) -> list[Variable]:
    """From the first rows. A variable that a row alone does not determine is refused."""
    factors = [learn_factor(variable, sample.columns)[0] for variable in variables]
    for factor in factors:
        if factor.variable.has_learnt or is_bound_to_rows(factor, sample.columns):
            raise _refuse(factor.variable)
    return [factor.variable for factor in factors if isinstance(factor, Categorical)]


def _examples(reader: Reader) -> Sample:
    """Only categories need a whole pass, since one may first appear in the last row."""
    pieces: list[nw.DataFrame[Any]] = []
    seen: dict[Variable, set[Any]] = {}
    for chunk, sample, _ in reader.chunks("categories"):
        chosen = set() if pieces else set(range(min(len(sample), _EXAMPLE_ROWS)))
        seen = seen if pieces else {variable: set() for variable in _categories(reader.variables, sample)}
        for variable, known in seen.items():
            firsts = Categorical.labels(variable(sample.columns)).drop_duplicates()
            chosen |= {row for row, level in firsts.items() if level not in known}
            known.update(firsts)
            refuse_beyond_memory(
                f"{variable.name}, with over {len(known):,} categories,", 16 * len(known) ** 2
            )
        if chosen:
            pieces.append(chunk[np.arange(len(chunk))[sample.rows][sorted(chosen)].tolist()])
        if not seen:
            break
    return reader.sample_of(nw.concat(pieces))


def open_stream(
    source: Source,
    formula: str,
    parsed: Parsed,
    weights: Any,
    freq_weights: Any,
    roles: Sequence[str],
    progress: bool,
) -> Stream:
    caller, header = callers_names(), source.header
    outcome, variables = Variable(parsed.outcomes[0], header, caller), variables_of(parsed, header, caller)
    for variable in (every := [outcome, *variables.values()]):
        if variable.looks_across_rows:
            raise _refuse(variable)
    select_rows(
        header, every, weights, freq_weights, (), allow_empty=True
    )  # names a column that is not there
    reader = Reader(source, every, weights, freq_weights, roles, progress)
    source.used = reader.names
    examples = _examples(reader)
    design = learn_design(parsed.terms, variables, examples.columns)[0]
    return Stream(reader, " ".join(formula.split()), outcome, design, examples)
