"""A formula's cells, one for each outcome in each group: how they are posed, and fitted together."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxmetrics.core import Status
from jaxmetrics.data.formulas.columns import gaps, inputs_on_rows
from jaxmetrics.data.formulas.design import Design
from jaxmetrics.data.formulas.formula import Parsed
from jaxmetrics.data.formulas.frames import Frame
from jaxmetrics.data.formulas.functions import callers_names
from jaxmetrics.data.formulas.labels import sorted_levels
from jaxmetrics.data.formulas.variables import Variable, read_inputs
from jaxmetrics.data.problem import Problem, outcome_values, read_problem
from jaxmetrics.estimators.fitting import quietly, warn_of_failure
from jaxmetrics.models.methods.method import Cells, Figures, Method
from jaxmetrics.runtime.backend import prefers_numpy
from jaxmetrics.runtime.faults import InputError, UnknownNameError
from jaxmetrics.runtime.partition import Partition
from jaxmetrics.runtime.precision import own_settings
from jaxmetrics.runtime.progress import progress_bar


class Block(NamedTuple):
    """Outcomes that have the same rows, and so one design."""

    problem: Problem
    design: Design
    encoded: Mapping[int, np.ndarray]
    outcomes: list[int]
    Y: np.ndarray
    partition: Partition


@dataclasses.dataclass(frozen=True)
class Layout:
    """Cell `k` is outcome `k // len(groups)` in group `k % len(groups)`. Without `by` there is one group."""

    method: Method
    outcomes: pd.Index
    groups: pd.Index
    sizes: np.ndarray
    """Each group's rows in the data, used or not."""
    by: Sequence[str]
    blocks: Sequence[Block]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for block in self.blocks for name in self.method.names(block.design)))

    def locate(self, cell: int) -> tuple[Block, int, int]:
        """The block, the outcome's column in it, and the group."""
        outcome, group = divmod(cell, len(self.groups))
        block = next(block for block in self.blocks if outcome in block.outcomes)
        return block, block.outcomes.index(outcome), group

    def fit(self, cell: int) -> Any:
        """As if its rows were all the data, but with the transformations that the whole sample set."""
        block, column, group = self.locate(cell)
        if not len(rows := block.partition.rows(group)):
            raise InputError(f"no rows are left of {self.sizes[group]}")
        problem = block.problem.on(rows, block.Y[:, column], self.sizes[group])
        if len(self.outcomes) > 1:
            name = self.outcomes[block.outcomes[column]]
            right = re.split(r"\)\s*~", problem.formula, maxsplit=1)[-1]
            problem = dataclasses.replace(problem, outcome=name, formula=f"{name} ~ {right.strip()}")
        return self.method.fit_sample(problem, *block.design.on(block.encoded, rows))


def group_labels(keys: Sequence[pd.Series], n: int) -> tuple[np.ndarray, pd.Index]:
    """Each row's group, or -1 where a key is missing, and the groups in sorted order."""
    if not keys:
        return np.zeros(n, int), pd.Index([0])
    codes, labels = zip(*map(sorted_levels, keys), strict=True)
    if len(keys) == 1:
        return codes[0], labels[0]
    shape, known = tuple(map(len, labels)), np.min(codes, 0) >= 0
    numbers = np.full(n, -1)
    numbers[known], cells = pd.factorize(
        np.ravel_multi_index(tuple(c[known] for c in codes), shape), sort=True
    )
    return numbers, pd.MultiIndex(labels, np.unravel_index(cells, shape), names=[key.name for key in keys])


def lay_out_cells(
    method: Method, frame: Frame, parsed: Parsed, weights: Any, freq_weights: Any, keys: Sequence[pd.Series]
) -> Layout:
    caller, (codes, groups) = callers_names(), group_labels(keys, len(frame))
    outcomes = [Variable(expression, frame, caller) for expression in parsed.outcomes]
    inputs = [read_inputs(frame, [outcome]) for outcome in outcomes]
    patterns: dict[bytes, list[int]] = {}
    for k, own in enumerate(inputs):
        patterns.setdefault(np.packbits(gaps(own.values(), len(frame))).tobytes(), []).append(k)

    def block(members: list[int]) -> Block:
        first, needed = parsed._replace(outcome=parsed.outcomes[members[0]]), [*method.needed(frame), *keys]
        problem, design, encoded = read_problem(
            method.formula, frame, first, weights, freq_weights, method.options, needed
        )
        rows = problem.sample.rows
        problem = dataclasses.replace(problem, sample=dataclasses.replace(problem.sample, group_codes=codes))
        others = (outcome_values(outcomes[k], inputs_on_rows(inputs[k], rows)) for k in members[1:])
        Y = np.array([problem.y, *others]).T
        return Block(problem, design, encoded, members, Y, Partition(codes[rows], len(groups)))

    blocks, names = list(map(block, patterns.values())), [outcome.name for outcome in outcomes]
    sizes = np.bincount(codes[codes >= 0], minlength=len(groups))
    return Layout(method, pd.Index(names, name="outcome"), groups, sizes, [str(k.name) for k in keys], blocks)


class Results(NamedTuple):
    """Everything has a row per cell, and `figures` then a row per fit of that cell."""

    figures: Figures
    status: np.ndarray
    reasons: dict[int, str]
    regular: np.ndarray
    """Whether the cell's coefficients are those of its block's design."""
    alone: dict[int, Any] | None = None
    """The fits that were made one by one."""


def _blank(layout: Layout) -> Results:
    count, inner = len(layout.outcomes) * len(layout.groups), layout.method.inner
    shape = (count, 1 if inner is None else len(inner))
    figures = {name: np.full((*shape, len(layout.names)), np.nan) for name in ("coef", "se")}
    figures |= {name: np.full(shape, np.nan) for name in ("df", *layout.method.statistics)}
    figures["reason"] = np.full(figures["se"].shape, "", object)
    figures["nobs"] = np.zeros(shape, int)
    return Results(figures, np.full(count, Status.INVALID_INPUT), {}, np.zeros(count, bool), {})


def _record(results: Results, cells: np.ndarray, figures: Figures, columns: np.ndarray) -> None:
    for name, values in figures.items():
        target = results.figures[name]
        if target.ndim == 3:
            target[np.ix_(cells, np.arange(target.shape[1]), columns)] = values.reshape(
                len(cells), -1, len(columns)
            )
        else:
            target[cells] = values.reshape(len(cells), -1)
    results.status[cells] = Status.CONVERGED


def _fit_block(
    layout: Layout, block: Block, results: Results, names: pd.Index, earlier: Results | None
) -> None:
    problem, design, partition = block.problem, block.design, block.partition
    for outcome, y in zip(block.outcomes, block.Y.T, strict=True):
        layout.method.check_outcomes(layout.outcomes[outcome], y)
    cells = np.arange(partition.count)[:, None] + partition.count * np.array(block.outcomes)
    nobs = np.bincount(partition.codes, problem.sample.counts, partition.count)
    results.figures["nobs"][cells] = nobs[:, None, None]
    regular = design.keeps_coding(block.encoded, partition) & (nobs > 0)
    results.regular[cells] = regular[:, None]
    own = layout.method.names(design)
    if not len(groups := np.flatnonzero(regular & (nobs > len(own)))):
        return
    method = layout.method
    job = method.title, len(own), block.Y.shape[1], partition.sizes.max()
    if earlier and earlier.alone and np.isin(cells[groups], list(earlier.alone)).all():
        return
    if not earlier and prefers_numpy(job, cells[groups].size * method.seconds_alone, method.compilation):
        return
    X, known, columns = design.assemble(block.encoded, len(problem.y)), None, names.get_indexer(own)
    is_open = np.ones(cells[groups].shape, bool)
    if earlier:
        known = {name: earlier.figures[name][cells[groups]] for name in ("coef", *layout.method.statistics)}
        known["coef"] = known["coef"][..., columns]
        is_open = (earlier.status[cells[groups]] == Status.CONVERGED) & ~np.isin(
            cells[groups], list(earlier.alone or ())
        )
    with own_settings():
        figures = layout.method.fit_cells(Cells(problem, design, X, block.Y, partition, groups, known))
    if figures is not None and (settled := figures.pop("settled") & is_open).any():
        kept = {name: values[settled] for name, values in (figures | (known or {})).items()}
        _record(results, cells[groups][settled], kept, columns)


def _fit_alone(layout: Layout, cell: int, results: Results, names: pd.Index, earlier: Results | None) -> None:
    try:
        known = earlier and (earlier.alone or {}).get(cell)
        fit = known._with_options(layout.method.options) if known is not None else layout.fit(cell)
    except (InputError, UnknownNameError) as error:
        results.reasons[cell] = str(error.args[0])
        return
    assert results.alone is not None
    results.alone[cell] = fit
    if not fit.converged:
        results.status[cell], results.reasons[cell] = fit._failure
        return
    results.figures["coef"][cell] = layout.method.absent
    columns = names.get_indexer(list(fit.coef.keys()))
    _record(results, np.array([cell]), layout.method.figures(fit), columns)


def fit_all(layout: Layout, progress: bool, earlier: Results | None = None) -> Results:
    """A cell that the batch does not settle is fitted alone, which tries harder and names any fault.

    The `earlier` results under another covariance keep their estimates.
    """
    results, names = _blank(layout), pd.Index(layout.names)
    with quietly():
        for block in layout.blocks:
            _fit_block(layout, block, results, names, earlier)
        waiting = np.flatnonzero(results.status != Status.CONVERGED).tolist()
        with progress_bar(len(waiting), "fit", progress and bool(waiting)) as bar:
            for cell in waiting:
                _fit_alone(layout, cell, results, names, earlier)
                bar.update()
    if results.reasons:
        cell, reason = next(iter(results.reasons.items()))
        outcome, group = divmod(cell, len(layout.groups))
        labels = [layout.outcomes[outcome]] if len(layout.outcomes) > 1 else []
        labels += [f"{' and '.join(layout.by)} {layout.groups.tolist()[group]!r}"] if layout.by else []
        example = f"For {', '.join(labels)}: {reason}"
        if (results.status == Status.INVALID_INPUT).all():
            raise InputError(f"none of the {len(results.status):,} fits could be made. {example}")
        warn_of_failure(
            f"{len(results.reasons):,} of {len(results.status):,} fits failed and are NaN; see `failures`. "
            + example
        )
    return results
