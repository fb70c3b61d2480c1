"""A record and a reader for each file format."""

import codecs
from functools import cache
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
        return _module(self.reader).pieces(file, request)


@cache
def _module(reader: str) -> Any:
    # Imported when needed, since pyarrow's readers are slow to load.
    return import_module(f"{__name__}.{reader}")


PARQUET = Format("Parquet", "parquet", ("parquet", "pq", "parq"), (b"PAR1", b"PARE"))
ARROW = Format("Arrow", "ipc", ("arrow", "arrows", "feather", "ipc"), (b"ARROW1", b"\xff" * 4))
CSV = Format("CSV", "delimited", ("csv", "tsv", "tab"), row_ends=(b"\n", b"\r"))
# A JSON record shows its own end. A row of CSV may stop in the middle of a number.
JSON_LINES = Format(
    "JSON Lines", "json_lines", ("jsonl", "ndjson", "json"), (b"{",), (b"\n", b"\r", b"}")
)
FORMATS = (PARQUET, ARROW, CSV, JSON_LINES)
_BY_ENDING = {ending: kind for kind in FORMATS for ending in kind.endings}
# Some cannot be read, but are known so that their files are refused and not passed over.
COMPRESSIONS = {"gz": "gzip", "zst": "zstd"} | {
    name: name for name in ("gzip", "bz2", "zstd", "lz4", "xz", "zip", "snappy", "deflate", "br")
}


def ending_of(path: str) -> str:
    """The last ending that is not a compression's, in lower case. A number is none."""
    _, *endings = path.rpartition("/")[2].lower().split(".")
    endings = endings[:-1] if endings and endings[-1] in COMPRESSIONS else endings
    is_word = bool(endings) and endings[-1].replace("_", "").isalnum() and not endings[-1].isdigit()
    return endings[-1] if is_word else ""


def by_ending(path: str) -> Format | None:
    return _BY_ENDING.get(path.rpartition(".")[2]) or _BY_ENDING.get(ending_of(path))


def by_start(start: bytes) -> Format | None:
    start = start.removeprefix(codecs.BOM_UTF8).lstrip()
    return next((kind for kind in FORMATS if start.startswith(kind.magic)), None)
