"""Independent errors whose variance depends on regressors, or on a group."""

from typing import Any, Self

import numpy as np

from jaxmetrics.estimators.errors.known import divide_by_root, root_of, sandwiched_by_root
from jaxmetrics.estimators.errors.structure import ErrorStructure
from jaxmetrics.estimators.ols import regress
from jaxmetrics.runtime.arguments import namespace, nonzero_or_one, reject, shaped
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.runtime.groups import checked_groups, group_totals
from jaxmetrics.runtime.types import setting
from jaxmetrics.solvers.least_squares import factorize


class Heteroskedastic(ErrorStructure):
    """The variance is `exp(gamma[0] + z @ gamma[1:])`, or one of `variances` for each `group`.

    Attributes:
        z: With a frame, a formula such as `"~ income + age"`. With arrays, `(n,)` or `(n, k)`.
        group: In place of `z`: a column, or a label per row.
        gamma: Estimated by regressing the log squared residuals on a constant and `z`.
        variances: In the sorted order of the groups. Estimated by each group's mean squared residual.
        iterate: Whether to go on until the estimates stop changing. By default there are two steps.
    """

    z: Any = None
    group: Any = None
    gamma: Any = None
    variances: Any = None
    iterate: bool = setting(False)

    columns = ("z", "group")

    def prepared(self, n: int) -> Self:
        if (self.z is None) == (self.group is None):
            raise InputError('Heteroskedastic takes regressors, as in "~ z", or group=, and not both')
        if self.z is None:
            return self.given({"group": checked_groups("group", self.group, n)})
        z = shaped("z", self.z, (n,), (n, "k")).reshape(n, -1)
        reject(~namespace(z).isfinite(z), lambda: "z must be finite; it holds NaN or inf")
        return self.given({"z": z})

    def _root(self, n: int) -> Any:
        ready = self.prepared(n)
        if ready.z is None:
            variances = shaped("variances", self._parameter("variances"), (ready.group.limit,))
            return root_of(namespace(variances).asarray(variances)[ready.group.codes] * 1.0)
        gamma = shaped("gamma", self._parameter("gamma"), (1 + ready.z.shape[1],), because=", constant first")
        return root_of(namespace(gamma, ready.z).exp(gamma[0] + ready.z @ gamma[1:]))

    def whiten(self, array: Any) -> Any:
        return divide_by_root(self._root(len(array)), array)

    def sandwiched(self, X: Any) -> Any:
        return sandwiched_by_root(self._root(len(X)), X)

    def _regressors(self, dtype: Any) -> Any:
        return namespace(self.z).column_stack([np.ones(len(self.z), dtype), self.z.astype(dtype)])

    def estimate(self, resid: Any, X: Any, multipliers: Any = None) -> dict[str, Any]:
        ready, xp = self.prepared(len(resid)), namespace(resid)
        squares, counts = resid**2, xp.ones_like(resid) if multipliers is None else multipliers
        pooled = xp.where(squares.any(), counts @ squares / counts.sum(), 1)
        # A row fitted exactly says nothing about its variance, and its logarithm would swamp the rest.
        rounding = xp.finfo(resid.dtype).eps * pooled
        if ready.z is None:
            rows = group_totals(xp.sign(counts), ready.group)
            means = group_totals(counts * squares, ready.group) / nonzero_or_one(
                group_totals(counts, ready.group)
            )
            return {"variances": xp.where((rows > 1) & (means > rounding), means, pooled)}
        informative = squares > rounding
        logs = xp.log(xp.where(informative, squares, pooled))
        weights = counts * (informative | ~informative.any())
        return {"gamma": regress(ready._regressors(np.dtype(resid.dtype)), logs, weights)[0].coef}

    def leverage(self, n: int) -> np.ndarray:
        """Each row's share in the estimate of its own variance."""
        ready = self.prepared(n)
        if ready.z is None:
            sizes = np.bincount(ready.group.codes)[ready.group.codes]
            return np.where(sizes > 1, 1 / sizes, 0)
        Z = np.asarray(ready._regressors(float))
        return ((Z @ factorize(Z, np.ones(n)).basis) ** 2).sum(1)
