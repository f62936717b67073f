"""The options and the result of a bootstrap."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from jaxmetrics.data.sample import Sample
from jaxmetrics.data.vcov import VcovOptions
from jaxmetrics.estimators.fitting import warn_of_failure
from jaxmetrics.inference.resampling import Scheme
from jaxmetrics.runtime.arguments import checked_count
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.solvers.rank import negligible

_MOST_FAILED = 0.1
_METHODS = ("pairs", "cluster", "exponential", "block", "wild", "wild-cluster")


def choose_scheme(
    sample: Sample, dependence: VcovOptions, method: str | None, cluster: Any, block: int | None
) -> tuple[Scheme, str]:
    """`dependence` is what the fit assumes: its clusters, or HAC for errors that are correlated in time."""
    if method not in (None, *_METHODS):
        raise InputError(f"method must be one of {', '.join(_METHODS)}; got {method!r}")
    options = dependence if cluster is None else VcovOptions(cluster=cluster)
    columns = options.clusters(sample)
    serial = block is not None or (not columns and str(options.vcov).upper() == "HAC")
    method = method or ("block" if serial else "cluster" if columns else "pairs")
    if (block is not None and method != "block") or (cluster is not None and method in ("pairs", "block")):
        raise InputError(
            f"block= is for the block bootstrap, and cluster= for those that draw clusters; got {method!r}"
        )
    if method == "block":
        if sample.has_frequencies:
            raise InputError("blocks need one observation per row, not freq_weights")
        usual = max(round(1.5 * len(sample) ** (1 / 3)), (dependence.lags or 0) + 1)
        length = min(usual if block is None else checked_count("block", block, 1), max(len(sample) // 2, 1))
        places = np.argsort(np.argsort(dependence.timeline.periods(sample, 0)))
        return Scheme(
            method, sample.counts, False, places=places, block=length
        ), f"circular blocks of {length}"
    if "cluster" in method and not columns:
        raise InputError(f'the "{method}" bootstrap needs cluster=, or a fit that has clusters')
    columns = {} if method == "pairs" else columns
    clusters, kind = tuple(columns.values()), method.removesuffix("-cluster")
    if any(groups.limit < 2 for groups in clusters) or (kind == "wild" and len(clusters) > 1):
        raise InputError(
            "each grouping needs at least two clusters, and the wild bootstrap takes one grouping"
        )
    by = f" by {' and '.join(columns)}" if columns else ""
    return Scheme(kind, sample.counts, sample.has_frequencies, clusters), kind + by


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
    """For a batch of fits, the Series below are frames with a row per fit.

    Attributes:
        method: How the draws were made.
        draws: A row per draw. An entry is NaN if its fit failed, or the draw did not determine it.
    """

    method: str
    draws: pd.DataFrame
    _estimates: pd.Series
    _without_errors: str
    _clusters: int | np.ndarray
    """Their number, or that for each column of the draws."""
    _without_variation: str = ""

    @classmethod
    def joined(cls, parts: Mapping[int, "Bootstrap"], estimates: pd.DataFrame, fits: int) -> "Bootstrap":
        """Part `k` has the draws of so many `fits`, from row `k * fits` of the `estimates`."""
        if not parts:
            raise InputError("no fit converged, so there is nothing to resample")
        first = next(iter(parts.values()))
        draws, clusters = np.full((first.reps, *estimates.shape), np.nan), np.zeros(estimates.shape, int)
        for k, part in parts.items():
            own, terms = (
                slice(k * fits, (k + 1) * fits),
                estimates.columns.get_indexer(part.draws.columns.unique(-1)),
            )
            draws[:, own] = np.where(
                estimates.iloc[own] == 0, 0, np.nan
            )  # a penalised term that the group lacks
            values = part.draws.to_numpy().reshape(first.reps, fits, -1)
            draws[:, own, terms], clusters[own] = (
                np.nan if part._without_variation else values,
                part._clusters,
            )
        if troubled := sum(part._is_unreliable for part in parts.values()):
            warn_of_failure(f"in {troubled:,} group(s) many draws failed, so the rest may vary too little")
        point = estimates.stack()
        methods = "; ".join(dict.fromkeys(part.method for part in parts.values()))
        frame = pd.DataFrame(draws.reshape(first.reps, -1), columns=point.index, copy=False)
        return cls(methods, frame, point, first._without_errors, clusters.ravel())

    @property
    def _is_unreliable(self) -> bool:
        """Whether more than a tenth of the draws failed."""
        return self.failed > _MOST_FAILED * self.reps and not self._without_variation

    @property
    def _meaningful(self) -> pd.DataFrame:
        """The draws, but for the terms in which they differ only by rounding."""
        still = negligible(self.draws.std().to_numpy(), self.draws.mean().abs().to_numpy())
        return self.draws * np.where(still | bool(self._without_errors or self._without_variation), np.nan, 1)

    def _shaped(self, values: pd.Series) -> Any:
        return values.unstack(sort=False) if isinstance(values.index, pd.MultiIndex) else values

    @property
    def reps(self) -> int:
        return len(self.draws)

    @property
    def failed(self) -> int:
        """The draws that gave no estimate at all."""
        return int(self.draws.isna().all(axis=1).sum())

    @property
    def missing(self) -> Any:
        """For each term, the draws without it."""
        return self._shaped(self.draws.isna().sum())

    @property
    def se(self) -> Any:
        return self._shaped(self._meaningful.std())

    @property
    def selection(self) -> Any:
        """The share of draws in which each coefficient is not zero."""
        return self._shaped((self.draws != 0).where(self.draws.notna()).astype(float).mean())

    def conf_int(self, level: float = 0.95) -> pd.DataFrame:
        """Percentile intervals. With clusters the percentiles move outward, as t does from the normal."""
        if self._without_errors:
            raise InputError(self._without_errors)
        if not 0 < level < 1:
            raise InputError(f"level must be between 0 and 1, such as 0.95; got {level}")
        draws = self._meaningful
        counts, limits = np.broadcast_to(self._clusters, draws.shape[1]), np.zeros((draws.shape[1], 2))
        for count in np.unique(counts):
            tail = (1 - level) / 2
            if count:
                tail = special.ndtr(np.sqrt(count / (count - 1)) * special.stdtrit(count - 1, tail))
            limits[counts == count] = draws.loc[:, counts == count].quantile([tail, 1 - tail]).T
        return pd.DataFrame(limits, draws.columns, ["conf_low", "conf_high"])

    def __repr__(self) -> str:
        table = self._estimates.to_frame("estimate")
        if self._without_errors:
            table["selected"] = np.ravel(self.selection)
        else:
            table = pd.concat([table.assign(se=self._meaningful.std()), self.conf_int()], axis=1)
        table["missing"] = self.draws.isna().sum()
        text = f"Bootstrap ({self.method}): {self.reps:,} draws, {self.failed:,} failed\n{table}"
        if "se" in table and (table.se.isna() & self.draws.count().gt(1)).any():
            text += f"\nNo standard error: {self._without_variation or 'the draws differ only by rounding'}"
        return text
