"""Makes a source that can be read only once repeatable, by way of a temporary file."""

from collections.abc import Iterator
from dataclasses import replace

from rocstream.columns.batch import Batch, Piece
from rocstream.sources.source import Source
from rocstream.state.spill_file import Folder, SpillFile


class Spool:
    """Read `source` first, and `replay` as often as needed. Close it to free the file."""

    def __init__(self, source: Source, folder: Folder) -> None:
        self._once, self._file, self._spans = source, SpillFile(folder), list[tuple[int, int]]()
        self.source = replace(source, pieces=lambda _: [self._recorded()])
        self.replay = Source(lambda _: self._replayed(), repeatable=True)

    def close(self) -> None:
        self._file.close()

    def _recorded(self) -> Iterator[Batch]:
        for batch in self._once.batches():
            yield batch  # first, so that only checked batches are written
            data = batch.to_bytes()
            self._spans.append((self._file.append(data), len(data)))

    def _replayed(self) -> Iterator[Piece]:
        for span in self._spans:
            yield [Batch.from_bytes(self._file.read(*span), "the stream")]
