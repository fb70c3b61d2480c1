"""A record and a reader for each file format."""

from importlib import import_module
from typing import Any, NamedTuple


class Format(NamedTuple):
    name: str
    reader: str  # the module here whose `pieces(file, request)` reads it
    endings: tuple[str, ...]
    magic: tuple[bytes, ...] = ()  # how its files start
    row_ends: tuple[bytes, ...] = ()  # for text: what a file of whole rows ends in

    @property
    def is_text(self) -> bool:
        return bool(self.row_ends)

    def pieces(self, file: Any, request: Any) -> Any:
        # Imported when needed, since pyarrow's readers are slow to load.
        return import_module(f"{__name__}.{self.reader}").pieces(file, request)


PARQUET = Format("Parquet", "parquet", ("parquet", "pq", "parq"), (b"PAR1",))
ARROW = Format("Arrow", "ipc", ("arrow", "arrows", "feather", "ipc"), (b"ARROW1", b"\xff" * 4))
CSV = Format("CSV", "delimited", ("csv", "tsv", "tab"), row_ends=(b"\n", b"\r"))
# A JSON record shows its own end. A row of CSV may stop in the middle of a number.
JSON_LINES = Format(
    "JSON Lines", "json_lines", ("jsonl", "ndjson", "json"), (b"{",), (b"\n", b"\r", b"}")
)
FORMATS = (PARQUET, ARROW, CSV, JSON_LINES)
