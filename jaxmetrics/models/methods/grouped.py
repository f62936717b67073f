"""One formula fitted to many groups or outcomes."""

import collections
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from jaxmetrics.core import Status
from jaxmetrics.data.formulas.columns import gaps, inputs_on_rows, rows_where
from jaxmetrics.data.formulas.design import INTERCEPT
from jaxmetrics.data.formulas.frames import Frame
from jaxmetrics.data.formulas.labels import level_label
from jaxmetrics.data.formulas.terms import canonical, term_index
from jaxmetrics.data.formulas.variables import read_inputs
from jaxmetrics.data.types import DataLike
from jaxmetrics.estimators.fitting import quietly
from jaxmetrics.inference.hypotheses import t_table
from jaxmetrics.models.fits.batch import Batch, crossed, locate
from jaxmetrics.models.fits.bootstrap import Bootstrap
from jaxmetrics.models.fits.fit import Fit
from jaxmetrics.models.fits.mean import LinearMean
from jaxmetrics.models.methods.by_group import Block, Layout, Results, fit_all, group_labels
from jaxmetrics.report import estimates, plots
from jaxmetrics.report.figures import Figure
from jaxmetrics.report.table import Table
from jaxmetrics.runtime.arguments import checked_count
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.partition import Partition
from jaxmetrics.runtime.progress import progress_bar

_MOST_COLUMNS = 6
_MOST_PLOTTED = 60


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Grouped(Batch):
    """`coef`, `se` and `pvalue` have a row per fit, indexed by outcome, group and `tau`, as far as they vary.

    `fit["Ohio"]` is that group's own `Fit`, made on request. `nobs`, `loss`, `status`, `converged` and the
    model's other figures, such as `r2`, are Series. A fit that failed is NaN, and `failures` says why.
    """

    _layout: Layout
    _results: Results

    @functools.cached_property
    def _cell_index(self) -> pd.Index:
        layout = self._layout
        return crossed(
            layout.outcomes if len(layout.outcomes) > 1 else None, layout.groups if layout.by else None
        )

    @functools.cached_property
    def _index(self) -> pd.Index:
        return crossed(self._cell_index, self._layout.method.inner)

    @functools.cached_property
    def _names(self) -> list[str]:
        return self._layout.names

    @property
    def _per_cell(self) -> int:
        return self._results.figures["df"].shape[1]

    @property
    def formula(self) -> str:
        return self._layout.blocks[0].problem.formula

    def _cell(self, cell: int) -> Any:
        if self._results.status[cell] == Status.INVALID_INPUT:
            label = self._cell_index.tolist()[cell]
            raise InputError(f"there is no fit for {label!r}: {self._results.reasons[cell]}")
        known = (self._results.alone or {}).get(cell)
        return self._layout.fit(cell) if known is None else known

    def _fits(self, cell: int) -> list[Fit]:
        return list(result) if isinstance(result := self._cell(cell), Batch) else [result]

    def __getitem__(self, key: Any) -> Any:
        parts, depth = key if isinstance(key, tuple) else (key,), self._cell_index.nlevels
        cell = self._cell(locate(self._cell_index, parts[:depth]))
        if len(parts) > depth and self._layout.method.inner is None:
            raise KeyError(f"a fit is chosen by {' and '.join(self._index.names)}; got {key!r}")
        return cell[parts[depth:]] if len(parts) > depth else cell

    def _standing(self) -> np.ndarray:
        return np.repeat(self._results.status == Status.CONVERGED, self._per_cell)

    def __iter__(self) -> Iterator[Fit]:
        """The fits that did not fail."""
        for cell in np.flatnonzero(self._results.status == Status.CONVERGED).tolist():
            yield from self._fits(cell)

    def _columns(self, level: float = 0.95) -> dict[str, np.ndarray]:
        coef, se, df = (self._results.figures[name].reshape(len(self), -1) for name in ("coef", "se", "df"))
        columns = t_table(coef, se, df, level)
        for cell, fit in self._fits_beyond_t.items():
            for name in ("pvalue", "conf_low", "conf_high"):
                columns[name][cell] = fit._columns(level)[name]
        return columns

    @functools.cached_property
    def _fits_beyond_t(self) -> dict[int, Fit]:
        cells = [] if self._layout.method.has_t_inference else np.flatnonzero(self._standing()).tolist()
        return {cell: self._cell(cell) for cell in cells}

    def _reasons(self) -> np.ndarray:
        figures = self._results.figures
        reasons = figures.get("reason", np.full(figures["se"].shape, "", object)).copy()  # 0.1.0 kept none
        for cell, reason in self._results.reasons.items():
            reasons[cell] = reason
        return reasons.reshape(len(self), -1)

    def _failure_notes(self) -> list[str]:
        failures = self.failures
        if failures.empty:
            return []
        return [f"{len(failures):,} failed; see failures. For {failures.index[0]}: {failures.iloc[0]}"]

    def _column(self, name: str) -> pd.DataFrame:
        if name in ("estimate", "se"):  # these need no distribution
            return self._by_fit(
                self._results.figures["se" if name == "se" else "coef"].reshape(len(self), -1)
            )
        return super()._column(name)

    def _series(self, name: str, values: np.ndarray) -> pd.Series:
        return pd.Series(values.ravel(), self._index, name=name, copy=True)

    def __getattr__(self, name: str) -> pd.Series:
        if not name.startswith("_") and name in ("nobs", *self._layout.method.statistics):
            return self._series(name, self._results.figures[name])
        if name in ("loglik", "aic", "bic"):
            return self._rows([{name: getattr(fit, name)} for fit in self])[name]
        hint = "" if name.startswith("_") else f"; for one fit's, write fit[label].{name}"
        raise AttributeError(f"a batch of fits has no {name!r}{hint}")

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), "nobs", *self._layout.method.statistics]

    @property
    def converged(self) -> pd.Series:
        return self._series("converged", self._standing())

    @property
    def status(self) -> pd.Series:
        """The name of each fit's `core.Status`."""
        names = np.array([status.name for status in Status])
        return self._series("status", names[self._results.status].repeat(self._per_cell))

    @property
    def failures(self) -> pd.Series:
        """The reason for each group or outcome that has no estimates."""
        reasons = self._results.reasons
        return pd.Series(list(reasons.values()), self._cell_index[list(reasons)], dtype=str, name="reason")

    def with_vcov(self, vcov: str | None = None, **options: Any) -> "Grouped":
        """The same estimates with another covariance. The options are those of one fit's `with_vcov`."""
        method = self._layout.method
        if not method.covariance(sample := self._layout.blocks[0].problem.sample):
            raise InputError("penalised coefficients have no valid standard errors")
        method = dataclasses.replace(method, options=method.options.changed(sample, vcov, **options))
        layout = dataclasses.replace(self._layout, method=method)
        return Grouped(layout, fit_all(layout, True, self._results))

    def bootstrap(
        self, reps: int = 999, *, seed: int = 0, progress: bool = True, **options: Any
    ) -> Bootstrap:
        """`Fit.bootstrap` within each group. Groups are drawn independently of each other."""
        cells, each = np.flatnonzero(self._results.status == Status.CONVERGED).tolist(), {}
        seeds = (
            np.random.default_rng(checked_count("seed", seed, 0))
            .integers(2**31, size=len(self._layout.groups))
            .tolist()
        )
        with progress_bar(len(cells), "group", progress) as bar, quietly():
            for cell in cells:
                each[cell] = self._cell(cell).bootstrap(
                    reps, seed=seeds[cell % len(seeds)], progress=False, **options
                )
                bar.update()
        return Bootstrap.joined(each, self.coef, self._per_cell)

    def _predict_block(
        self, block: Block, frame: Frame | None, groups: np.ndarray, table: np.ndarray
    ) -> None:
        """Fill `(n, outcomes, fits per cell)`. A cell with its own coding or lost terms predicts alone."""
        layout, sample = self._layout, block.problem.sample
        if frame is None:
            rows, X = sample.rows, block.design.assemble(block.encoded, len(sample))
        else:
            inputs = read_inputs(frame, block.design.variables)
            rows = rows_where(~gaps(inputs.values(), len(frame)) & (groups >= 0))
            if not (n := len(groups[rows])):
                return
            inputs = inputs_on_rows(inputs, rows)
            X = LinearMean(block.design, sample.columns).matrix(inputs, n)
        partition = block.partition if frame is None else Partition(groups[rows], len(layout.groups))
        places, columns = (
            np.arange(len(table))[rows],
            term_index(self._names).get_indexer(layout.method.names(block.design)),
        )
        for group in np.flatnonzero(partition.sizes).tolist():
            own = partition.rows(group)
            for outcome in block.outcomes:
                cell = outcome * len(layout.groups) + group
                if self._results.status[cell] != Status.CONVERGED:
                    continue
                coefs = self._results.figures["coef"][cell][:, columns]
                is_plain = layout.method.row_wise if frame is None else not np.isnan(coefs).any()
                if self._results.regular[cell] and is_plain:
                    values = np.array([layout.method.values(c, X[own]) for c in np.nan_to_num(coefs)]).T
                elif frame is None:
                    values = self._cell(cell).fitted.to_numpy()
                else:
                    own_inputs = inputs_on_rows(inputs, own)
                    values = np.array([fit._predicted(own_inputs, len(own))[0] for fit in self._fits(cell)]).T
                table[places[own], outcome] = values.reshape(len(own), -1)

    def _by_row(self, table: np.ndarray, index: pd.Index, name: str) -> Any:
        layout = self._layout
        columns = [layout.outcomes if len(layout.outcomes) > 1 else None, layout.method.inner]
        if all(labels is None for labels in columns):
            return pd.Series(table.ravel(), index, name=name)
        return pd.DataFrame(table.reshape(len(table), -1), index, crossed(*columns))

    def _in_sample(self, name: str) -> Any:
        layout, frame = self._layout, self._layout.blocks[0].problem.sample.frame
        table = np.full((len(frame), len(layout.outcomes), self._per_cell), np.nan)
        used = np.zeros(len(frame), bool)
        for block in layout.blocks:
            self._predict_block(block, None, block.partition.codes, table)
            rows = np.arange(len(frame))[block.problem.sample.rows]
            used[rows], own = True, np.ix_(rows, np.array(block.outcomes))
            table[own] = block.Y[..., None] - table[own] if name == "resid" else table[own]
        return self._by_row(table[used], frame.index[used], name)

    @property
    def fitted(self) -> Any:
        """Each row's value under its group's fit, with a column for each outcome and `tau` if they vary."""
        return self._in_sample("fitted")

    @property
    def resid(self) -> Any:
        return self._in_sample("resid")

    def predict(self, new_data: DataLike | None = None) -> Any:
        """Like `fitted`, for new rows. They need the `by` columns."""
        if new_data is None:
            return self._in_sample("estimate")
        layout, frame = self._layout, Frame(new_data)
        codes, labels = group_labels([frame.option("by", name) for name in layout.by], len(frame))
        if ((places := layout.groups.get_indexer(labels)) < 0).any():
            raise InputError(
                f"there is no fit for the group {level_label(labels.tolist()[places.argmin()])!r}"
            )
        table = np.full((len(frame), len(layout.outcomes), self._per_cell), np.nan)
        for block in layout.blocks:
            self._predict_block(block, frame, np.append(places, -1)[codes], table)
        return self._by_row(table, frame.index, "estimate")

    def summary(self) -> Table:
        """The first few fits side by side."""
        layout, sample = self._layout, self._layout.blocks[0].problem.sample
        shown, columns = np.flatnonzero(self._standing())[:_MOST_COLUMNS], self._columns()
        headings, nobs = self._headings(), self._results.figures["nobs"].ravel()
        fits = [
            estimates.FitColumn(
                headings[k],
                "",
                pd.DataFrame({name: values[k] for name, values in columns.items()}, self._names),
                {"Observations": Figure(f"{nobs[k]:,}")},
            )
            for k in shown
        ]
        covariance, title = layout.method.covariance(sample), f"{layout.method.title}: {self.formula}"
        table = estimates.side_by_side(fits, self._names, {}, None, bool(covariance), title)
        facts = {
            "Observations": sample.describe() * (len(layout.blocks) == 1),
            "Groups": (f"{len(layout.groups):,}, by {' and '.join(layout.by)}" if layout.by else ""),
            "Covariance": covariance,
        }
        recoded = np.sum(~self._results.regular & (self._results.status == Status.CONVERGED))
        notes = {
            f"{len(shown)} of {len(self):,} fits are shown.": len(shown) < len(self),
            **{
                f"{count:,} standard errors are NaN: {reason}. See reasons.": reason
                for reason, count in collections.Counter(self._reasons()[self._standing()].ravel()).items()
            },
            **dict.fromkeys(self._failure_notes(), True),
            f"{recoded:,} lack a level that a category's coding needs, and code their own levels.": recoded,
        }
        return dataclasses.replace(
            table,
            header=[[", ".join(self._index.names), *table.header[0][1:]]],
            facts=[fact for fact in facts.items() if fact[1]],
            notes=([*table.notes] if covariance else [])
            + [note for note, applies in notes.items() if applies],
        )

    def plot(self, term: str | None = None, *, level: float = 0.95, ax: Any = None) -> Any:
        """One coefficient in each fit, by default the first after the intercept. Returns the axes."""
        first = next((name for name in self._names if name != INTERCEPT), INTERCEPT)
        k = self._names.index(canonical(term or first, self._names))
        columns = {name: values[:, k] for name, values in self._columns(level).items()}
        table = pd.DataFrame(columns, self._headings()).dropna(subset="estimate")
        if len(table) > _MOST_PLOTTED:
            return plots.ranked_coefficients(table, self._names[k], level, ax)
        return plots.coefficients(table, level, ax)
