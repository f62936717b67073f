"""How a fit ended."""

from enum import IntEnum


class Status(IntEnum):
    """The codes in `Solution.status`."""

    CONVERGED = 0
    """The optimality condition holds on all the data."""
    MAX_ITERATIONS = 1
    """The solver ran out of iterations. The result is its last iterate."""
    INACCURATE = 2
    """The solver could get no further, yet the optimality condition does not hold."""
    NOT_IDENTIFIED = 3
    """The Jacobian of a nonlinear mean is singular at the result. `dropped` marks the parameters."""
    INVALID_START = 4
    """A nonlinear mean or its Jacobian is not finite at the start. The result is NaN."""
    INVALID_INPUT = 5
    """The data or an argument would have raised an error outside a transformation. The result is NaN."""
    INVALID_OMEGA = 6
    """An error covariance, given or estimated, is not positive definite. The result is NaN."""
    STOPPED_EARLY = 7
    """Training ended because its monitored error no longer fell. This is how it is meant to end."""
