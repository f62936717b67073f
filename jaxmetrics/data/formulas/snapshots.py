"""Copies of what a caller hands over, so that changing it later does not change a fit."""

import functools
import inspect
import typing
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, Unpack

import numpy as np
import pandas as pd

from jaxmetrics.core import ErrorStructure

P = ParamSpec("P")
R = TypeVar("R")


def snapshot(value: Any) -> Any:
    """Of arrays and their containers. Functions and other objects are left as they are."""
    if isinstance(value, np.ndarray):
        # A broadcast array is copied at its true size.
        once = tuple(slice(None) if stride else slice(1) for stride in value.strides)
        return np.broadcast_to(value[once].copy(), value.shape) if 0 in value.strides else value.copy("K")
    if isinstance(value, pd.Series | pd.DataFrame | pd.api.extensions.ExtensionArray | set):
        return value.copy()
    if type(value) in (list, tuple):
        return type(value)(map(snapshot, value) if value and not np.isscalar(value[0]) else value)
    if type(value) is dict:
        return {key: snapshot(entry) for key, entry in value.items()}
    if isinstance(value, ErrorStructure):
        return value.given({name: snapshot(field) for name, field in vars(value).items()})
    return value


def copying_options(model: Callable[P, R]) -> Callable[P, R]:
    """For a function whose result reads its options again later. The data is not copied."""
    parameters = inspect.signature(model).parameters.values()
    names = [one.name for one in parameters]
    packed = [
        typing.get_args(one.annotation)[0].__optional_keys__
        for one in parameters
        if typing.get_origin(one.annotation) is Unpack
    ]

    @functools.wraps(model)
    def call(*args: Any, **options: Any) -> Any:
        if packed and (unknown := options.keys() - packed[0] - set(names)):
            raise TypeError(f"{model.__name__} has no option {min(unknown)!r}")
        args = tuple(
            value if names[k : k + 1] == ["data"] else snapshot(value) for k, value in enumerate(args)
        )
        return model(
            *args, **{name: value if name == "data" else snapshot(value) for name, value in options.items()}
        )

    return call
