"""The options that say when an iterative solver stops."""

from typing import Any, NamedTuple

import numpy as np

from jaxmetrics.runtime.arguments import checked, shaped
from jaxmetrics.runtime.faults import InputError


class Stopping(NamedTuple):
    """`None` stands for the solver's own default."""

    tol: Any = None
    max_steps: Any = None

    @classmethod
    def of(cls, tol: Any, max_steps: Any, max_iterations: Any) -> "Stopping":
        if max_steps is not None and max_iterations is not None:
            raise InputError("give max_steps or max_iterations, not both")
        return cls(tol, max_iterations if max_steps is None else max_steps)

    def checked(self, tol: float, max_steps: float, dtype: np.dtype) -> tuple[Any, Any, Any]:
        """The two values, given these defaults, and whether either is invalid."""
        tol = shaped("tol", tol if self.tol is None else self.tol, ())
        steps = shaped("max_steps", max_steps if self.max_steps is None else self.max_steps, ())
        tol, bad_tol = checked("tol", tol, dtype, lambda t: (t > 0) & (t < 1), "between 0 and 1")
        steps, bad_steps = checked("max_steps", steps, dtype, lambda k: k >= 0, "zero or more")
        return tol, steps, bad_tol | bad_steps


DEFAULT_STOPPING = Stopping()
