"""Independent errors whose variance depends on regressors, or on a group."""

from typing import Any, Self

import numpy as np

from jaxmetrics._arguments import namespace, reject, shaped
from jaxmetrics.core._groups import checked_groups, group_totals
from jaxmetrics.core._regression import regress
from jaxmetrics.core.errors.known import divide_by_root, root_of, sandwiched_by_root
from jaxmetrics.core.errors.structure import ErrorStructure, setting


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
            raise ValueError('Heteroskedastic takes regressors, as in "~ z", or group=, and not both')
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

    def estimate(self, resid: Any, X: Any) -> dict[str, Any]:
        ready, xp = self.prepared(len(resid)), namespace(resid)
        squares, ones = resid**2, xp.ones_like(resid)
        pooled = xp.where(squares.any(), squares.mean(), 1)
        # A row fitted exactly says nothing about its variance, and its logarithm would swamp the rest.
        rounding = xp.finfo(resid.dtype).eps * pooled
        if ready.z is None:
            sizes = group_totals(ones, ready.group)
            means = group_totals(squares, ready.group) / xp.maximum(sizes, 1)
            return {"variances": xp.where((sizes > 1) & (means > rounding), means, pooled)}
        informative = squares > rounding
        logs = xp.log(xp.where(informative, squares, pooled))
        weights = (informative | ~informative.any()).astype(resid.dtype)
        regressors = xp.column_stack([ones, ready.z.astype(np.dtype(resid.dtype))])
        return {"gamma": regress(regressors, logs, weights)[0].coef}
