"""Makes a source that can be read only once repeatable, by way of a temporary file."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from rocstream.columns.batch import Batch, Piece
from rocstream.errors import spill_errors
from rocstream.sources.source import Source


class Spool:
    """Read `source` first, and `replay` as often as needed. Close it to free the file."""

    def __init__(self, source: Source, folder: str | os.PathLike[str] | None) -> None:
        self._once, self._folder, self._sizes = source, folder, list[int]()
        self.source = replace(source, pieces=lambda _: [self._recorded()])
        self.replay = Source(lambda _: self._replayed(), repeatable=True)
        with spill_errors(folder):
            self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def close(self) -> None:
        with suppress(OSError):  # a full disk has been reported already
            self._file.close()

    def _recorded(self) -> Iterator[Batch]:
        for piece in self._once.pieces(1):
            for batch in piece:
                yield batch  # first, so that only checked batches are written
                with spill_errors(self._folder):
                    self._sizes.append(self._file.write(batch.to_bytes()))
                    self._file.flush()

    def _replayed(self) -> Iterator[Piece]:
        self._file.seek(0)
        for size in self._sizes:
            yield [Batch.from_bytes(self._file.read(size), "the stream")]
