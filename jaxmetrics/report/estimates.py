"""The layouts of a fit's summary and of several fits side by side."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxmetrics.report.figures import STAR_NOTE, Figure, decimals_for, fixed, probability, stars
from jaxmetrics.report.table import Cell, Table


def summary(
    title: str, facts: Sequence[tuple[str, str]], estimates: pd.DataFrame, level: float, notes: Sequence[str]
) -> Table:
    decimals = decimals_for(estimates.se.fillna(estimates.estimate), 4, 3)

    def cells(term: str, estimate: float, se: float, t: float, pvalue: float, *interval: float) -> list[Cell]:
        ends = [fixed(end, decimals) for end in interval]
        figures = map(Figure, [fixed(se, decimals), fixed(t, 2), probability(pvalue), *ends])
        return [term, "dropped" if np.isnan(estimate) else Figure(fixed(estimate, decimals)), *figures]

    if estimates.se.isna().all():
        return Table(
            [["", "estimate"]], [[cells(*row)[:2] for row in estimates.itertuples()]], title, facts, notes
        )
    header = ["", "estimate", "se", "t", "p", f"{50 - 50 * level:g}%", f"{50 + 50 * level:g}%"]
    return Table([header], [[cells(*row) for row in estimates.itertuples()]], title, facts, notes)


class FitColumn(NamedTuple):
    """One fit in a comparison."""

    name: str
    outcome: str
    estimates: pd.DataFrame
    statistics: Mapping[str, Cell]
    cautions: Sequence[str] = ()


def _estimate_over_error(estimates: pd.DataFrame, term: str, digits: int | None, starred: bool) -> list[Cell]:
    if term not in estimates.index:
        return ["", ""]
    estimate, se, pvalue = (estimates.at[term, name] for name in ("estimate", "se", "pvalue"))
    if np.isnan(estimate):
        return ["dropped", ""]
    decimals = decimals_for([estimate if np.isnan(se) else se], 2, 3) if digits is None else digits
    error = "" if np.isnan(se) else Figure(f"({fixed(se, decimals)})")
    return [Figure(fixed(estimate, decimals), stars(pvalue) * starred), error]


def side_by_side(
    columns: Sequence[FitColumn],
    terms: Sequence[str],
    labels: Mapping[str, str],
    digits: int | None,
    starred: bool,
    title: str,
) -> Table:
    body: list[Sequence[Cell]] = []
    for term in terms:
        pairs = [_estimate_over_error(column.estimates, term, digits, starred) for column in columns]
        body += zip([labels.get(term, term), ""], *pairs, strict=True)
    statistics = dict.fromkeys(name for column in columns for name in column.statistics)
    foot = [[name, *(column.statistics.get(name, "") for column in columns)] for name in statistics]
    header = [["", *(c.name for c in columns)], ["", *(labels.get(c.outcome, c.outcome) for c in columns)]]
    note = "Standard errors in parentheses." + (f" {STAR_NOTE}." if starred else "")
    cautions = [f"{column.name}: {caution}" for column in columns for caution in column.cautions]
    return Table(header, [body, foot], title, notes=[note, *cautions], centered=True)
