"""Several fits side by side."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from jaxmetrics.data.formulas.design import INTERCEPT
from jaxmetrics.data.formulas.terms import canonical, spellings, squeeze
from jaxmetrics.models.fits.batch import Batch
from jaxmetrics.models.fits.fit import Fit
from jaxmetrics.models.methods.grouped import Grouped
from jaxmetrics.report.estimates import FitColumn, side_by_side
from jaxmetrics.report.figures import listed
from jaxmetrics.report.table import Table
from jaxmetrics.runtime.arguments import checked_count
from jaxmetrics.runtime.faults import InputError


def _headings(fit: Any) -> list[str]:
    if isinstance(fit, Grouped):
        return list(itertools.compress(fit._headings(), fit._standing()))
    return [""] * (len(fit) if isinstance(fit, Batch) else 1)


def table(
    *fits: Fit | Batch,
    names: Sequence[str] | None = None,
    terms: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    digits: int | None = None,
    stars: bool = True,
    title: str = "",
) -> Table:
    """Fits in columns, aligned by term. The result has `to_text`, `to_markdown`, `to_html` and `to_latex`.

    Args:
        fits: The models. Several quantiles or groups take a column each.
        names: A heading for each. By default a group's label, or (1), (2) and so on.
        terms: The coefficients to show, in order. By default all, with the intercept last.
        labels: Text to show for a term or an outcome.
        digits: Decimals. By default three, or enough for two digits of each standard error.
        stars: Whether to mark p-values below 0.1, 0.05 and 0.01.
        title: A line above the table.
    """
    failures = [note for fit in fits if isinstance(fit, Grouped) for note in fit._failure_notes()]
    headings = [heading for fit in fits for heading in _headings(fit)]
    singles = tuple(one for fit in fits for one in (fit if isinstance(fit, Batch) else [fit]))
    if not singles or not all(isinstance(fit, Fit) for fit in singles):
        raise TypeError("table takes one or more fits, as in table(fit1, fit2) or table(*fits)")
    names = [heading or f"({k + 1})" for k, heading in enumerate(headings)] if names is None else names
    if len(names) != len(singles):
        raise InputError(f"names must have an entry for each of the {len(singles)} fits; got {len(names)}")
    known: dict[str, None] = {}
    columns = []
    for name, fit in zip(names, singles, strict=True):
        # One fit's `a:b` is another's `b:a`.
        earlier, estimates = spellings(tuple(known)), fit._shown()
        own = [
            earlier.get(squeeze(term), term) if ":" in term and term not in known else term
            for term in estimates.index
        ]
        known |= dict.fromkeys(own)
        columns.append(
            FitColumn(
                str(name), fit._problem.outcome, estimates.set_axis(own), fit._statistics(), fit._cautions()
            )
        )
    every = sorted(known, key=lambda term: term == INTERCEPT)
    shown = (
        every
        if terms is None
        else [canonical(term, every) for term in ([terms] if isinstance(terms, str) else terms)]
    )
    nameable = every + [column.outcome for column in columns]
    texts = {canonical(name, nameable): str(text) for name, text in (labels or {}).items()}
    result = side_by_side(
        columns, shown, texts, None if digits is None else checked_count("digits", digits, 0), stars, title
    )
    unseen = [
        f"{column.name}: Dropped as collinear: {listed(hidden)}."
        for column, fit in zip(columns, singles, strict=True)
        if terms is not None and (hidden := [term for term in fit.dropped if term not in shown])
    ]
    return dataclasses.replace(result, notes=[*result.notes, *unseen, *failures])
