"""An Arrow dataset or a Polars lazy frame, read a chunk of rows at a time."""

import unicodedata
from collections.abc import Collection, Iterator
from typing import Any

import narwhals.stable.v2 as nw

from jaxmetrics.data.formulas.frames import Frame


class Source:
    used: Collection[str] | None = None
    """The columns that the fit uses."""

    def __init__(self, data: Any) -> None:
        self._data, self._is_polars = data, nw.dependencies.is_polars_lazyframe(data)
        self._empty = data.clear().collect() if self._is_polars else data.schema.empty_table()
        self.header = Frame(self._empty)

    def __reduce__(self) -> tuple[Any, ...]:
        """Files stay where they are. Of rows that are in memory, a pickle takes only the columns used."""
        data = self._data
        if self.used is not None and self._is_polars and "DF [" in data.explain(optimized=False):
            data = data.select(self._labels(self.used)).collect().lazy()
        elif not self._is_polars and not hasattr(data, "files"):
            columns = None if self.used is None else self._labels(self.used)
            data = data.to_table(columns=columns).replace_schema_metadata()  # it lists every column
        return _reopened, (data, self.used)

    def _labels(self, names: Collection[str]) -> list[str]:
        labels = nw.from_native(self._empty).columns
        return [label for label in labels if unicodedata.normalize("NFC", label) in names]

    def _pieces(self, columns: list[str], rows: int) -> Iterator[Any]:
        if self._is_polars:
            yield from self._data.select(columns).collect_batches(chunk_size=rows)
            return
        import pyarrow as pa
        from pyarrow import dataset

        # Left alone, Arrow reads ahead faster than we compute, and would hold much of the file.
        options: dict[str, Any] = {"batch_readahead": 0, "fragment_readahead": 0, "use_threads": False}
        if isinstance(getattr(self._data, "format", None), dataset.ParquetFileFormat):
            options["fragment_scan_options"] = dataset.ParquetFragmentScanOptions(
                pre_buffer=False, use_buffered_stream=True, buffer_size=2**20
            )
        for batch in self._data.to_batches(columns=columns, batch_size=rows, **options):
            # Arrow cannot take rows from a view of strings.
            fields = [
                f.with_type(pa.large_string()) if f.type == pa.string_view() else f for f in batch.schema
            ]
            yield pa.Table.from_batches([batch]).cast(pa.schema(fields))
        pa.default_memory_pool().release_unused()

    def chunks(self, names: Collection[str], rows: int) -> Iterator[nw.DataFrame[Any]]:
        """Each has exactly `rows` rows, but for the last."""
        waiting: list[nw.DataFrame[Any]] = []
        for piece in self._pieces(self._labels(names), rows):
            waiting.append(nw.from_native(piece, eager_only=True))
            while sum(map(len, waiting)) >= rows:
                joined = nw.concat(waiting)
                yield joined[:rows]
                waiting = [joined[rows:]]
        if sum(map(len, waiting)):
            yield nw.concat(waiting)


def _reopened(data: Any, used: Collection[str] | None) -> Source:
    if nw.dependencies.is_pyarrow_table(data):
        from pyarrow import dataset

        data = dataset.dataset(data)
    source = Source(data)
    source.used = used
    return source
