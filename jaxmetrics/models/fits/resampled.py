"""What follows from refitting a model under new weights: the bootstrap, and the influence of rows."""

import dataclasses
from collections.abc import Callable

import numpy as np
import pandas as pd

from jaxmetrics.data.formulas.terms import canonical
from jaxmetrics.data.problem import Problem
from jaxmetrics.data.types import SomeColumns
from jaxmetrics.data.vcov import VcovOptions
from jaxmetrics.estimators.fitting import quietly, warn_of_failure
from jaxmetrics.inference.resampling import Separately, fewest_to_flip, resample
from jaxmetrics.models.fits.bootstrap import Bootstrap, choose_scheme
from jaxmetrics.runtime.arguments import checked_count
from jaxmetrics.runtime.faults import InputError

Refit = Callable[[np.ndarray], np.ndarray]
"""From `(B, n)` multipliers to `(B, ...)` coefficients, with NaN for those that fail."""


def one_at_a_time(refit: Callable[[np.ndarray], np.ndarray | None], size: int) -> Refit:
    """For refits that repeat a whole procedure. One that fails, or that its rows do not allow, is NaN."""

    def attempt(multipliers: np.ndarray) -> np.ndarray:
        try:
            coef = refit(multipliers)
        except InputError:
            coef = None
        return np.full(size, np.nan) if coef is None else coef

    return Separately(attempt)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SignFlip:
    """Removing `rows` takes `term` from `before` to `after`. If no set was found, `after` is NaN."""

    term: str
    rows: pd.Index
    share: float
    before: float
    after: float

    def __repr__(self) -> str:
        if self.rows.empty:
            return f"No set of up to half the rows was found that changes the sign of {self.term}."
        removed = f"{len(self.rows):,} row(s), {self.share:.2%} of the sample"
        return f"Removing {removed}, takes {self.term} from {self.before:.4g} to {self.after:.4g}."


class Resampled:
    """A model supplies `_refits` and `_influence`."""

    _problem: Problem
    _without_errors: str

    @property
    def _point(self) -> pd.Series:
        """Every coefficient, in the order of a flattened refit."""
        raise NotImplementedError

    @property
    def _without_variation(self) -> str:
        raise NotImplementedError

    @property
    def _dependence(self) -> VcovOptions:
        return VcovOptions()

    def _refits(self) -> Refit:
        raise InputError(self._without_errors)

    def _wild_refits(self) -> Refit:
        raise InputError("the wild bootstrap is for linear least squares")

    def _deletions(self) -> Refit:
        return self._refits()

    def _influence(self) -> np.ndarray:
        raise InputError(self._without_errors)

    def bootstrap(
        self,
        reps: int = 999,
        *,
        seed: int = 0,
        method: str | None = None,
        cluster: SomeColumns | None = None,
        block: int | None = None,
        chunk_size: int | None = None,
        progress: bool = True,
    ) -> Bootstrap:
        """Refit on `reps` resamples. The result has `se`, `conf_int()` and `draws`.

        Args:
            reps: The number of draws.
            seed: The same seed gives the same draws, whatever `chunk_size` is.
            method: `"pairs"`, `"cluster"`, `"block"`, `"exponential"`, `"wild"` or `"wild-cluster"`. By
                default it follows the fit: clusters, blocks under HAC or AR errors, and otherwise pairs.
            cluster: A column, in place of the fit's clusters.
            block: The length of a block. By default `1.5 n^(1/3)`, and at least the fit's lags plus one.
            chunk_size: How many draws are in memory at once.
            progress: Whether a long run shows a bar.
        """
        self._problem.sample.require_rows("the bootstrap")
        reps, point = checked_count("reps", reps, 2), self._point
        chunk = None if chunk_size is None else checked_count("chunk_size", chunk_size, 1)
        scheme, label = choose_scheme(self._problem.sample, self._dependence, method, cluster, block)
        refit = self._wild_refits() if scheme.method == "wild" else self._refits()
        terms = len(point.index.unique(-1))
        # A draw holds its multipliers for each fit, and a few matrices with a row and a column for each term.
        size = len(scheme.counts) * len(point) // terms + min(terms, len(scheme.counts)) ** 2
        with quietly():
            draws = resample(scheme, refit, reps, checked_count("seed", seed, 0), size, chunk, progress)
        draws = draws.reshape(reps, -1)
        frame = pd.DataFrame(
            np.where(np.isnan(point.to_numpy()), np.nan, draws), columns=point.index, copy=False
        )
        clusters = min((groups.limit for groups in scheme.clusters), default=0)
        result = Bootstrap(label, frame, point, self._without_errors, clusters, self._without_variation)
        if result._is_unreliable:
            warn_of_failure(
                f"{result.failed:,} of {reps:,} draws could not be fitted, so the rest may vary too little"
            )
        return result

    def influence(self) -> pd.DataFrame:
        """The coefficients' derivatives in a multiplier of each row's weight: about what the row adds."""
        self._problem.sample.require_rows("influence")
        point = self._point
        effects = self._influence().reshape(len(self._problem.y), -1)
        return pd.DataFrame(np.where(point.isna(), np.nan, effects), self._problem.sample.index, point.index)

    def sign_flip(self, term: str) -> SignFlip:
        """The fewest rows found, by their influence, whose removal changes the sign of `term` in a refit."""
        point, sample = self._point, self._problem.sample
        if isinstance(point.index, pd.MultiIndex):
            raise InputError("choose one fit first, as in fit[0.5].sign_flip(term)")
        term = canonical(term, list(point.index))
        effects, k, refit = (
            self.influence()[term].to_numpy(),
            point.index.get_loc(term),
            quietly()(self._deletions()),
        )
        if not point[term] or not np.isfinite(effects).all():
            raise InputError(f"{term} is zero or has no influence measure, so its sign cannot be followed")
        rows, after = fewest_to_flip(point[term], effects, lambda multipliers: refit(multipliers)[:, k])
        return SignFlip(
            term, sample.index[rows], sample.counts[rows].sum() / sample.counts.sum(), point[term], after
        )
