"""Which term gives way when a design's columns are collinear.

A firm's size class written before the firms' dummies would otherwise keep a coefficient, which would only
be the difference between two arbitrary firms.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxmetrics.solvers.least_squares import factorize
from jaxmetrics.solvers.rank import Factor, absorb, decide_rank


class TermColumns(NamedTuple):
    degree: int
    """The number of factors in the term."""
    positions: tuple[int, ...]
    """Of those that are collinear, the later gives way."""


def _dropped_in_order(R: np.ndarray, resolutions: np.ndarray, terms: Sequence[TermColumns]) -> np.ndarray:
    order = [position for term in terms for position in term.positions]
    dropped = np.ones(len(R), bool)
    dropped[order] = decide_rank(absorb(R[:0, order], R[:, order]), resolutions[order]).dropped
    return dropped


def _decide(terms: Sequence[TermColumns], R: np.ndarray, resolutions: np.ndarray) -> Factor:
    """A term that wider ones explain goes whole. Other overlaps cost the higher degree, as in R, then the
    narrower term, then the later."""
    written, filled = decide_rank(R, resolutions), np.abs(R).sum(0) > 0
    terms = [term._replace(positions=tuple(k for k in term.positions if filled[k])) for term in terms]
    if not (written.dropped & filled).any() or not has_precedence(terms):
        return written
    terms.sort(key=lambda term: (term.degree > 0, -len(term.positions)))
    dropped = _dropped_in_order(R, resolutions, terms)
    standing = [term for term in terms if not dropped[list(term.positions)].all()]
    if any(dropped[list(term.positions)].any() for term in standing):
        dropped = _dropped_in_order(R, resolutions, sorted(standing, key=lambda term: term.degree))
    return written if (dropped == written.dropped).all() else decide_rank(R * ~dropped, resolutions)


def has_precedence(terms: Sequence[TermColumns]) -> bool:
    """Whether anything but the order of the columns can decide."""
    return any(len(term.positions) > 1 for term in terms)


def factorize_terms(
    terms: Sequence[TermColumns], X: np.ndarray, weights: np.ndarray, stored: np.ndarray | None = None
) -> Factor:
    return factorize(X, weights, functools.partial(_decide, terms), stored)
