"""From a method and the user's data to one fit, a batch of groups and outcomes, or a fit to a stream."""

from collections.abc import Callable
from typing import Any

from jaxmetrics.data.formulas.frames import Frame, is_lazy
from jaxmetrics.data.lags import declare_time
from jaxmetrics.data.problem import checked_outcome, read_problem, reserved_names
from jaxmetrics.data.source import Source
from jaxmetrics.data.stream import open_stream
from jaxmetrics.data.types import Column, DataLike, SomeColumns
from jaxmetrics.data.vcov import VcovOptions
from jaxmetrics.estimators.fitting import quietly
from jaxmetrics.models.fits.estimates import warned
from jaxmetrics.models.methods.by_group import fit_all, lay_out_cells
from jaxmetrics.models.methods.grouped import Grouped
from jaxmetrics.models.methods.method import Method
from jaxmetrics.runtime.faults import InputError


def frame_of(data: Any) -> Frame:
    """Of a stream, the columns without rows."""
    return Source(data).header if is_lazy(data) else Frame(data)


def fit_formula(
    method: Method, data: Any, frame: Frame, weights: Any, freq_weights: Any, by: Any, progress: bool
) -> Any:
    """`frame` is `frame_of(data)`."""
    keys = [frame.option("by", given) for given in frame.several(by)]
    needed = method.needed(frame)
    roles = [*method.options.columns(frame), *needed, *keys]
    parsed = method.parse(frame, reserved_names(frame, weights, freq_weights, roles))
    checked_outcome(method.formula, parsed)
    is_batch = by is not None or len(parsed.outcomes) > 1
    if is_lazy(data):
        if is_batch:
            raise InputError("by= and several outcomes need the rows in memory; collect the data first")
        names = [str(column.name) for column in roles]
        source = Source(data)
        source.header.neighbours = frame.neighbours
        stream = open_stream(source, method.formula, parsed, weights, freq_weights, names, progress)
        with quietly():
            result = method.fit_stream(stream)
        return warned(result)
    if is_batch:
        cells = lay_out_cells(method, frame, parsed, weights, freq_weights, keys)
        return Grouped(cells, fit_all(cells, progress))
    problem, design, encoded = read_problem(
        method.formula, frame, parsed, weights, freq_weights, method.options, needed
    )
    return method.fit_sample(problem, design, encoded)


def fit_model(
    method: Callable[[Frame, VcovOptions], Method],
    data: DataLike,
    by: SomeColumns | None,
    *,
    weights: Column | None = None,
    freq_weights: Column | None = None,
    vcov: str | None = None,
    cluster: SomeColumns | None = None,
    lags: int | None = None,
    time: Column | None = None,
    unit: Column | None = None,
    progress: bool = True,
) -> Any:
    """With the keywords of `ols`, for a model whose rows are in memory and whose errors are robust."""
    frame = Frame(data)
    options = VcovOptions(vcov, cluster, lags, declare_time(frame, time, unit, by), "HC1")
    return fit_formula(method(frame, options), data, frame, weights, freq_weights, by, progress)
