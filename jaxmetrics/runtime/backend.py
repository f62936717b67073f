"""The one dispatcher: a search runs in NumPy until compiling it would pay, and in JAX from then on.

The costs are estimates from shapes and steps, not times, so the choice does not depend on the machine's load.
"""

import collections
import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from typing import Literal, TypeVar

import jax
import numpy as np

from jaxmetrics.runtime.devices import current_mesh
from jaxmetrics.runtime.execution import in_transformation, on_host, refuse_if_forked
from jaxmetrics.runtime.faults import InputError

R = TypeVar("R")
Backend = Literal["jax", "numpy", "auto"]

_MOST_PROGRAMS = 64
"""Each holds up to 700 of the 65,530 memory maps that Linux allows a process."""
_MOST_JOBS = 4096

_forced: Backend = "auto"
_spent: dict[Hashable, float] = collections.defaultdict(float)
_IN_NUMPY: ContextVar[bool | None] = ContextVar("in_numpy", default=None)

in_numpy = _IN_NUMPY.get
"""Whether the current job runs in NumPy, or `None` outside a job."""


def use_backend(name: Backend) -> contextlib.ExitStack:
    """Make every search on a CPU run in `"jax"` or in `"numpy"`; or by `"auto"`, in whichever is sooner done.

    It holds for the whole process, or with `with` until the block ends. Transformations, meshes and
    accelerators always use JAX. The results agree to rounding.

    >>> from jaxmetrics import core
    >>> with use_backend("numpy"):
    ...     core.quantreg([[1], [1], [1]], [3, 1, 4], 0.5).coef
    array([3.])
    """
    global _forced
    if name not in ("jax", "numpy", "auto"):
        raise InputError(f'the backend must be "jax", "numpy" or "auto"; got {name!r}')
    undo = contextlib.ExitStack()
    undo.callback(use_backend, _forced)
    _forced = name
    return undo


def charge(job: Hashable, seconds: float) -> None:
    """Also for work that its shapes did not foretell."""
    if len(_spent) > _MOST_JOBS:
        _spent.clear()
    _spent[job] += seconds


def prefers_numpy(job: Hashable, seconds: float, compilation: float) -> bool:
    """Whether NumPy's extra `seconds`, with those that the same `job` has cost so far, beat compiling it."""
    if not on_host() or current_mesh() is not None or seconds == np.inf:
        return False
    if (decided := in_numpy()) is not None:
        return decided
    if _forced != "auto":
        return _forced == "numpy"
    charge(job, seconds)
    return _spent[job] < compilation


@contextlib.contextmanager
def running(is_numpy: bool | None) -> Iterator[None]:
    token = _IN_NUMPY.set(is_numpy)
    try:
        with np.errstate(all="ignore") if is_numpy else contextlib.nullcontext():
            yield
    finally:
        _IN_NUMPY.reset(token)


def dispatch(job: Hashable, seconds: float, compilation: float) -> contextlib.AbstractContextManager[None]:
    """Run a block where `prefers_numpy` says. The jobs within it follow."""
    return running(prefers_numpy(job, seconds, compilation))


def shapes_of(tree: object) -> Hashable:
    leaves, structure = jax.tree.flatten(tree)
    return structure, *(getattr(leaf, "shape", ()) for leaf in leaves)


@functools.lru_cache(maxsize=_MOST_PROGRAMS)
def _program(function: Callable[..., R], static: tuple[int, ...], key: Hashable) -> Callable[..., R]:
    """JAX frees compiled code along with its function, so each `key` gets a function of its own."""
    return jax.jit(functools.wraps(function)(lambda *arguments: function(*arguments)), static_argnums=static)


def jitted(function: Callable[..., R], static: tuple[int, ...] = ()) -> Callable[..., R]:
    """`jax.jit` for positional arguments, which keeps only the programs that were last used."""
    nested = jax.jit(function, static_argnums=static)

    @functools.wraps(function)
    def call(*arguments: object) -> R:
        token = _IN_NUMPY.set(False)
        try:
            if in_transformation():
                return nested(*arguments)
            refuse_if_forked()
            key = tuple(one if k in static else None for k, one in enumerate(arguments))
            shapes = shapes_of([one for k, one in enumerate(arguments) if k not in static])
            return _program(function, static, (key, shapes))(*arguments)
        finally:
            _IN_NUMPY.reset(token)

    return call


def dispatched(function: Callable[..., R], static: tuple[int, ...] = ()) -> Callable[..., R]:
    """For code that is written with `arrays.xp`: as it stands in a NumPy job, and otherwise `jitted`."""
    compiled = jitted(function, static)

    @functools.wraps(function)
    def call(*arguments: object) -> R:
        return (function if in_numpy() else compiled)(*arguments)

    return call
