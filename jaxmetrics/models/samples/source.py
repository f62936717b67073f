"""An Arrow dataset or a Polars lazy frame, read a chunk of rows at a time."""

import unicodedata
from collections.abc import Collection, Iterator
from typing import Any

import narwhals.stable.v2 as nw

from jaxmetrics.models.formulas.frames import Frame


class Source:
    def __init__(self, data: Any) -> None:
        self._data, self._is_polars = data, nw.dependencies.is_polars_lazyframe(data)
        self._empty = data.clear().collect() if self._is_polars else data.schema.empty_table()
        self.header = Frame(self._empty)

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
            yield pa.Table.from_batches([batch])
        pa.default_memory_pool().release_unused()

    def chunks(self, names: Collection[str], rows: int) -> Iterator[nw.DataFrame[Any]]:
        """Each has exactly `rows` rows, but for the last."""
        labels = nw.from_native(self._empty).columns
        columns = [label for label in labels if unicodedata.normalize("NFC", label) in names]
        waiting: list[nw.DataFrame[Any]] = []
        for piece in self._pieces(columns, rows):
            waiting.append(nw.from_native(piece, eager_only=True))
            while sum(map(len, waiting)) >= rows:
                joined = nw.concat(waiting)
                yield joined[:rows]
                waiting = [joined[rows:]]
        if sum(map(len, waiting)):
            yield nw.concat(waiting)
