"""What an estimator supplies. Batches, covariances, fits by group and draws are then written once for all."""

import dataclasses
from typing import ClassVar, NamedTuple, Protocol, dataclass_transform

from jaxmetrics.estimators.data import Data
from jaxmetrics.estimators.linearization import Linearization
from jaxmetrics.estimators.parameters import at_bounds
from jaxmetrics.estimators.solution import Solution
from jaxmetrics.runtime.batching import chunk_size
from jaxmetrics.runtime.types import Array, PyTree, register_options


class Rows(NamedTuple):
    """The finite data of one fit."""

    x: PyTree
    y: Array
    weights: Array
    counts: Array | None = None
    """How many observations each row stands for. By default one, if it has weight."""

    @property
    def observations(self) -> Array:
        return (self.weights > 0).astype(self.weights.dtype) if self.counts is None else self.counts


class Finish(Protocol):
    """A pytree that adds to a solution, as a request for a covariance does."""

    def __call__(
        self, estimator: "Estimator", design: PyTree, solution: Solution, rows: Rows
    ) -> Solution: ...


@dataclass_transform(frozen_default=True, eq_default=False)
class Estimator:
    """A subclass becomes a frozen dataclass and a pytree, whose fields are its options."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field]]

    searches: ClassVar[bool] = True
    """Otherwise a fit factorises nothing beyond its design."""

    compilation: ClassVar[float] = 1.5
    """The seconds that it takes."""
    pads_rows: ClassVar[bool] = False
    """Whether `x` is a matrix to which rows of weight zero can be added, so that nearby sizes share code."""

    def __init_subclass__(cls) -> None:
        register_options(cls)

    def prepare(self, x: PyTree, weights: Array) -> PyTree:
        """The design: work that a batch of outcomes shares."""
        return None

    def fit(self, design: PyTree, rows: Rows) -> Solution:
        """With its certificate, and under a transformation its derivative."""
        raise NotImplementedError

    def linearize(self, design: PyTree, coef: PyTree, rows: Rows) -> Linearization:
        """At a solution. A penalised estimator has none."""
        raise NotImplementedError

    def held(self, coef: PyTree) -> Array:
        """A flat mask of the parameters at a bound, which inference takes as known."""
        return at_bounds(coef, None)

    def starting_at(self, starts: Array) -> "Estimator":
        """From these `(k, p)` starts, if it searches from any."""
        return self

    def complete(self, design: PyTree, rows: Rows, finish: Finish | None) -> Solution:
        solution = self.fit(design, rows)
        return solution if finish is None else finish(self, design, solution, rows)

    def suits_host(self, data: Data) -> bool:
        """Whether a CPU does best to take each fit in NumPy, however often it is asked."""
        return False

    def numpy_seconds(self, data: Data) -> float:
        """What one fit takes in NumPy, beyond its time once compiled."""
        return 1e-3

    def chunk(self, data: Data) -> int:
        """How many fits to vectorise. By default a CPU takes one at a time, and a GPU many."""
        return chunk_size(data.size, on_cpu_at_most=1)
