"""Reads each file and each batch once, and commits its rows with the record that it was read."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

from rocstream.columns.batch import Batch, Piece, file_errors
from rocstream.errors import InputError, UnreadableError, printable
from rocstream.monitor.calendar import now
from rocstream.monitor.intake.listing import Listing
from rocstream.monitor.intake.update import PROBLEMS, Update, add_to
from rocstream.monitor.store.session import Session
from rocstream.monitor.store.sources import Record, SourcesRead
from rocstream.sources.files import File, list_files, with_status
from rocstream.sources.request import Request
from rocstream.sources.source import Source, format_of, open_source

# A file that is still not whole after this many seconds without a write is reported.
PATIENCE = 600
_BLOCK = 1 << 20
_PATH = (str, os.PathLike)


class Found(NamedTuple):
    """A file that is new, or not as it was."""

    file: File
    name: str  # by which it is remembered
    digest: bytes
    known: Record | None  # what had its name
    grown: bool  # whether it is that file, with more lines

    @property
    def is_as_it_was(self) -> bool:
        """As far as its digest tells."""
        return self.known is not None and self.known.digest == self.digest

    @property
    def is_due_unsketched(self) -> bool:
        """Whether a store of schema 1 read it, and some of its windows may since have gone."""
        return self.is_as_it_was and self.known is not None and not self.known.sketched

    @property
    def digest_is_whole(self) -> bool:
        return _is_text(self.file) or (self.file.size or 0) <= _BLOCK

    def record(self, number: int, n_rows: int | None) -> Record:
        file = self.file
        return Record(number, True, self.name, file.size, file.modified, self.digest, n_rows)


class Intake(ABC):
    """One call's way through a source. `stop` is asked before each file."""

    feed: str

    def __init__(self, session: Session, stop: Callable[[], bool] | None) -> None:
        self._session, self._sources = session, SourcesRead(session, self.feed)
        self._stop = stop or (lambda: False)
        self._update, self._listing = Update(), Listing([])
        self._named: set[str] = set()
        self._alone = False

    @abstractmethod
    def _request(self) -> Request: ...

    @abstractmethod
    def _take_batch(self, source: Source, batch_id: str | None) -> Update: ...

    @abstractmethod
    def _take_files(self, files: list[File]) -> None: ...

    def read(self, source: Any, batch_id: Any) -> Update:
        paths = [source] if isinstance(source, _PATH) else source
        if isinstance(paths, list | tuple) and all(isinstance(p, _PATH) for p in paths):
            if batch_id is not None:
                raise InputError("Files are recognised by their rows. Leave out batch_id.")
            named = [os.fsdecode(path) for path in paths]
            for path in named:  # a folder may be empty for now, but a mistyped one would stay so
                if not (os.path.exists(os.path.expanduser(path)) or set(path) & set("*?[:")):
                    list_files([path])
            self._named, self._alone = set(named), isinstance(source, _PATH)
            return self._read_files(Listing(list_files(named, required=False), named))
        opened = open_source(source, self._request())
        if opened.files and batch_id is None:
            if any(file.row_groups is not None for file in opened.files):
                raise InputError(
                    "This dataset holds parts of files. Pass a batch_id, or whole files."
                )
            files = with_status(opened.files)
            self._named = {file.name for file in files}
            is_dataset = hasattr(source, "get_fragments")
            return self._read_files(Listing.of_dataset(files) if is_dataset else Listing(files))
        with self._session.transaction():
            return self._take_batch(opened, None if batch_id is None else str(batch_id))

    def _read_files(self, listing: Listing) -> Update:
        self._listing, update = listing, self._update
        unread = self._unread()
        names = {file.name for file in unread}
        update.skipped += [file.name for file in listing.files.values() if file.name not in names]
        with self._session.syncing_once() if len(unread) > 2 else nullcontext():
            self._take_files(unread)
        problems = {kind: found for kind in PROBLEMS if (found := getattr(update, kind))}
        if problems != self._session.fact(f"{self.feed}_problems", {}) and not self._stop():
            self._session.set_fact(f"{self.feed}_problems", problems)
        return update

    def _unread(self) -> list[File]:
        """The files that are new or changed, in the order that they came."""
        files = [
            file
            for name, file in self._listing.files.items()
            if (file.size != 0 or not file.may_be_empty)
            and not self._sources.is_current(name, file.size, file.modified)
        ]
        return sorted(files, key=lambda file: file.modified or 0)

    @contextmanager
    def _attempt(self, files: Sequence[File]) -> Iterator[Update]:
        """A transaction, and what it does. A fault in it is put down to all these files."""
        try:
            with self._session.transaction():
                yield (done := Update())
        except InputError as error:
            unfinished = isinstance(error, UnreadableError)
            for file in files:
                if unfinished and now() - (file.modified or 0) / 1e9 < PATIENCE:
                    self._update.waiting[file.name] = str(error)
                elif self._alone and file.name in self._named:
                    raise
                else:
                    self._update.failed[file.name] = str(error)
        else:
            add_to(self._update, vars(done))

    def _examine(self, file: File) -> Found | None:
        """None if another writer has read it in the meantime."""
        if file.is_pipe or file.size is None:
            name = printable(file.name)
            raise InputError(f"{name} is a pipe, which cannot be read just once. Pass a file.")
        name = self._listing.name_of(file)
        known = self._sources.named(name)
        if known and self._sources.is_current(name, file.size, file.modified):
            return None
        file.format = format_of(file)
        digest = _digest(file, file.size, whole_rows=file.name not in self._named)
        grown = False
        if known and known.size and known.counted and known.due is None and _is_text(file):
            grown = file.size > known.size and _digest(file, known.size) == known.digest
        return Found(file, name, digest, known, grown)


def confirm_unchanged(file: File) -> None:
    with file_errors(file.name, "data"):
        after = file.filesystem.get_file_info(file.path)
    # Some stores list a file's time in milliseconds, but give whole seconds when asked for it.
    unit = 1 if file.is_local else 10**9
    if (after.size, (after.mtime_ns or 0) // unit) != (file.size, (file.modified or 0) // unit):
        raise UnreadableError(f"{printable(file.name)} is still being written.")


def _is_text(file: File) -> bool:
    return file.format is not None and file.format.is_text and not file.compression


def _digest(file: File, size: int, *, whole_rows: bool = False) -> bytes:
    """Of a file's first `size` bytes: all of them for text, else the end, with the footer."""
    digest, block = hashlib.sha256(str(size).encode()), b""
    with file_errors(file.name, "data"), file.filesystem.open_input_file(file.path) as handle:
        for offset in range(0 if _is_text(file) else max(size - _BLOCK, 0), size, _BLOCK):
            digest.update(block := handle.read_at(min(_BLOCK, size - offset), offset))
    if not block.strip():
        raise UnreadableError(f"{printable(file.name)} is empty. Replace it or remove it.")
    kind = file.format if whole_rows and _is_text(file) else None
    if kind is not None and not block.rstrip(b"\0").endswith(kind.row_ends):
        raise UnreadableError(
            f"{printable(file.name)} stops in the middle of a line. If it is complete, end its "
            "last line, or pass the file by name."
        )
    return digest.digest()


def unread_rows(found: Found, source: Source) -> tuple[Source, int]:
    """Of a file that has grown, the rows that follow those that were read, and their number."""
    if not (n_rows := found.grown and found.known and found.known.n_rows):
        return source, 0

    def batches() -> Iterator[Batch]:
        left = n_rows
        for piece in source.pieces(1):
            for batch in piece:
                skip, left = min(left, len(batch)), max(left - len(batch), 0)
                columns = {role: column[skip:] for role, column in batch.columns.items()}
                yield replace(
                    batch, columns=columns, location=replace(batch.location, positions=skip.__add__)
                )

    def pieces(threads: int) -> list[Piece]:
        return [batches()]

    return Source(pieces, repeatable=False), n_rows
