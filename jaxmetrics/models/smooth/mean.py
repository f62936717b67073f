"""A mean that is a function of one linear index."""

from collections.abc import Callable, Sequence

import numpy as np

from jaxmetrics.data.formulas.columns import Columns
from jaxmetrics.data.formulas.design import Design
from jaxmetrics.estimators.smooth.index import Derivatives
from jaxmetrics.models.fits.mean import Linearized, Mean
from jaxmetrics.models.smooth.offsets import count_offsets

Link = Callable[[np.ndarray, np.ndarray], Derivatives]
"""From the index and the extra parameters."""


def index_of(coef: np.ndarray, X: np.ndarray, p: int) -> np.ndarray:
    """The columns after the first `p` are offsets."""
    return X @ np.append(coef[:p], np.ones(X.shape[1] - p))


class IndexMean(Mean):
    """The coefficients are those of the design's columns but its offsets, and then the `extras`."""

    def __init__(self, design: Design, training: Columns, link: Link, extras: Sequence[str]) -> None:
        super().__init__(design, training)
        self._link, self._width = link, len(design.names) - count_offsets(design)
        self.names = [*design.names[: self._width], *extras]
        self.terms = {term: own for term, own in design.terms.items() if own[0] < self._width}
        self.terms |= {name: [self._width + k] for k, name in enumerate(extras)}

    @property
    def explanatory(self) -> list[str]:
        return [
            name for name in self.inputs if min(self._design.positions_with(name), default=0) < self._width
        ]

    def _at(self, coef: np.ndarray, columns: Columns, n: int) -> tuple[np.ndarray, Derivatives]:
        X = self.matrix(columns, n)
        return X[:, : self._width], self._link(index_of(coef, X, self._width), coef[self._width :])

    def predict(self, coef: np.ndarray, columns: Columns, n: int) -> Linearized:
        X, (values, slopes, _) = self._at(coef, columns, n)
        return np.asarray(values), np.hstack([X * slopes[0][:, None], slopes[1:].T])

    def average(self, coef: np.ndarray, columns: Columns, shares: np.ndarray, name: str) -> Linearized:
        X, (values, slopes, _) = self._at(coef, columns, len(shares))
        return shares @ values, np.append((shares * slopes[0]) @ X, slopes[1:] @ shares)

    def average_slope(self, coef: np.ndarray, columns: Columns, shares: np.ndarray, name: str) -> Linearized:
        X, (_, slopes, curvatures) = self._at(coef, columns, len(shares))
        positions, moves = self._design.positions_with(name), self._column_slopes(name, columns)
        direct = np.zeros(len(self._design.names))
        direct[positions] = moves @ (shares * slopes[0])
        multiples = np.append(coef[: self._width], np.ones(len(direct) - self._width))
        bends = curvatures[0] * (shares * (multiples[positions] @ moves))[None]
        return multiples @ direct, np.append(direct[: self._width] + bends[0] @ X, bends[1:].sum(1))
