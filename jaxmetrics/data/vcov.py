"""The covariance options of a model, and the covariance that they give on its sample."""

import contextlib
import dataclasses
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxmetrics.data.formulas.frames import Frame
from jaxmetrics.data.sample import Sample, groups_of
from jaxmetrics.data.timeline import Timeline
from jaxmetrics.estimators.linearization import Linearization
from jaxmetrics.inference.sandwich import Covariance, checked_kind, default_lags, sandwich
from jaxmetrics.runtime.arguments import checked_count
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.groups import Groups
from jaxmetrics.runtime.partition import Partition


class Described(NamedTuple):
    covariance: Covariance
    label: str
    description: str


def _numbered_within(groups: Groups, partition: Partition) -> np.ndarray:
    codes, cells = pd.factorize(partition.codes * groups.limit + groups.codes, sort=True)
    return codes - np.searchsorted(cells, np.arange(partition.count) * groups.limit)[partition.codes]


@dataclasses.dataclass(frozen=True)
class VcovOptions:
    vcov: str | None = None
    cluster: Any = None
    lags: int | None = None
    timeline: Timeline = dataclasses.field(default_factory=Timeline)
    default: str = "iid"
    """Without clusters."""

    def changed(
        self,
        sample: Sample,
        vcov: str | None,
        cluster: Any = None,
        lags: Any = None,
        time: Any = None,
        unit: Any = None,
    ) -> "VcovOptions":
        """`time` and `unit` stay unless they are given."""
        cluster, time, unit = map(sample.carried, (cluster, time, unit))
        return VcovOptions(vcov, cluster, lags, self.timeline.overridden(time, unit), self.default)

    def _groupings(self, frame: Frame) -> list[Any]:
        return frame.several(self.cluster)

    def _cluster_names(self, frame: Frame) -> list[str]:
        groupings = self._groupings(frame)
        names = [given if isinstance(given, str) else getattr(given, "name", None) for given in groupings]
        return [
            str(name or "cluster" + (f" {k + 1}" if len(names) > 1 else "")) for k, name in enumerate(names)
        ]

    def clusters(self, sample: Sample) -> dict[str, Groups]:
        """Each grouping by its name."""
        pairs = zip(self._cluster_names(sample.frame), self._groupings(sample.frame), strict=True)
        found = {name: groups_of(sample.option("cluster", given)) for name, given in pairs}
        if len(found) < len(self._groupings(sample.frame)):
            raise InputError(
                f"the groupings in cluster= must have different names; got {', '.join(found)} twice"
            )
        return found

    def columns(self, frame: Frame) -> list[pd.Series]:
        """Those whose gaps remove rows."""
        clusters = [frame.option("cluster", given) for given in self._groupings(frame)]
        return clusters + self.timeline.columns(frame)

    def kind(self, sample: Sample) -> str:
        count = len(self._groupings(sample.frame))
        return checked_kind(
            self.default if self.vcov is None and not count else self.vcov,
            count,
            self.lags,
            sample.has_frequencies,
        )

    def _lags(self, nobs: float) -> int:
        return int(default_lags(nobs)) if self.lags is None else checked_count("lags", self.lags, 0)

    def describe(self, sample: Sample) -> str:
        """Without the figures that differ between groups."""
        names = " and ".join(self._cluster_names(sample.frame))
        return f"{self.kind(sample)}" + (f", clustered by {names}" if names else "")

    def apply(self, regression: Linearization, sample: Sample) -> Described:
        """Scores that allow for estimated variances need a sandwich, which is then the default."""
        if regression.score_rows is None or str(self.vcov).lower() == "iid":
            return self._described(regression, sample)
        found = dataclasses.replace(self, vcov=self.vcov or "HC1")._described(regression, sample)
        return found._replace(description=f"{found.description}, allowing for the estimated variances")

    def _described(self, regression: Linearization, sample: Sample) -> Described:
        kind, groupings = self.kind(sample), self._groupings(sample.frame)
        if kind == "HAC":
            sample.require_rows("a HAC covariance")
            lags = self._lags(regression.nobs)
            covariance = sandwich(regression, kind, periods=self.timeline.periods(sample, lags), lags=lags)
            return Described(
                covariance, f"HAC({lags})", f"HAC (Newey-West, {lags} lag{'s' if lags != 1 else ''})"
            )
        covariance = sample.sandwich(regression, kind, groupings)
        if groupings:
            label = f"by {' and '.join(self._cluster_names(sample.frame))}"
            counts = " and ".join(f"{count:,}" for count in covariance.clusters)
            return Described(covariance, label, f"clustered {label} ({counts} clusters, {kind})")
        return Described(
            covariance, kind, f"{kind} ({'classical' if kind == 'iid' else 'robust to heteroskedasticity'})"
        )

    def within(
        self, sample: Sample, partition: Partition, groups: np.ndarray
    ) -> tuple[tuple[np.ndarray, ...], np.ndarray | None, np.ndarray]:
        """Each row's clusters and period within its group, and the lags of `groups`: NaN for bad times."""
        clusters = tuple(_numbered_within(own, partition) for own in self.clusters(sample).values())
        lags = np.full(len(groups), np.nan)
        if self.kind(sample) != "HAC":
            return clusters, None, np.zeros(len(groups))
        periods = np.zeros(len(sample), int)
        for k, rows in enumerate(map(partition.rows, groups)):
            reach = self._lags(len(rows))
            with contextlib.suppress(InputError):
                periods[rows], lags[k] = self.timeline.periods(sample.subset(rows), reach), reach
        return clusters, periods, lags
