"""The covariance options of a model, and the covariance that they give on its sample."""

import dataclasses
from typing import Any, NamedTuple

import pandas as pd

from jaxmetrics._arguments import checked_count
from jaxmetrics.core._groups import Groups
from jaxmetrics.core._regression import Regression
from jaxmetrics.inference.sandwich import Covariance, checked_kind, default_lags, sandwich
from jaxmetrics.models.frames import Frame
from jaxmetrics.models.sample import Sample
from jaxmetrics.models.timeline import Timeline


class Described(NamedTuple):
    covariance: Covariance
    label: str
    description: str


def groups_of(column: pd.Series) -> Groups:
    codes, distinct = pd.factorize(column)
    return Groups(codes, len(distinct))


@dataclasses.dataclass(frozen=True)
class VcovOptions:
    vcov: str | None = None
    cluster: Any = None
    lags: int | None = None
    timeline: Timeline = dataclasses.field(default_factory=Timeline)

    def groupings(self, frame: Frame) -> list[Any]:
        if self.cluster is None:
            return []
        several = isinstance(self.cluster, list | tuple) and len(self.cluster) != len(frame)
        return list(self.cluster) if several and len(self.cluster) <= 3 else [self.cluster]

    def columns(self, frame: Frame) -> list[pd.Series]:
        """Those whose gaps remove rows."""
        return [frame.option("cluster", given) for given in self.groupings(frame)] + self.timeline.columns(
            frame
        )

    def apply(self, regression: Regression, sample: Sample) -> Described:
        columns = [sample.option("cluster", given) for given in self.groupings(sample.frame)]
        kind = checked_kind(self.vcov, len(columns), self.lags, sample.has_frequencies)
        if columns:
            covariance = sandwich(regression, kind, [groups_of(column) for column in columns])
            label = f"by {' and '.join(str(column.name) for column in columns)}"
            counts = " and ".join(f"{count:,}" for count in covariance.clusters)
            return Described(covariance, label, f"clustered {label} ({counts} clusters, {kind})")
        if kind != "HAC":
            meaning = "classical" if kind == "iid" else "robust to heteroskedasticity"
            return Described(sandwich(regression, kind), kind, f"{kind} ({meaning})")
        lags = (
            int(default_lags(regression.nobs)) if self.lags is None else checked_count("lags", self.lags, 0)
        )
        covariance = sandwich(regression, kind, periods=self.timeline.periods(sample, lags), lags=lags)
        return Described(covariance, f"HAC({lags})", f"HAC (Newey-West, {lags} lag{'s' * (lags != 1)})")
