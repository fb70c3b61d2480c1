"""Reads each file and each batch once, and commits its rows with the record that it was read."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from pyarrow import fs

from rocstream.columns.batch import Batch, Piece, file_errors
from rocstream.errors import InputError, UnreadableError, printable
from rocstream.monitor.calendar import now
from rocstream.monitor.intake.feeds import Feed
from rocstream.monitor.store.session import Session
from rocstream.monitor.store.sources import FileRecord, SourcesRead
from rocstream.sources.files import File, list_files, with_status
from rocstream.sources.source import Source, format_of, open_source

# A file that is still not whole after this many seconds without a write is reported.
PATIENCE = 600
_BLOCK = 1 << 20
_PATH = (str, os.PathLike)


@dataclass
class Update:
    """What one call added, skipped and left waiting. docs/monitoring.md describes each field.

    >>> import tempfile, rocstream as rs
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     rs.Monitor(f"{folder}/m.db").update({"time": ["2026-03-01"], "score": [0.2]})
    <Update: 1 added>
    """

    n_added: int = 0
    n_labelled: int = 0
    n_repeated: int = 0
    n_unmatched: int = 0
    added: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    waiting: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    changed: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        rows, files = (
            ", ".join(
                f"{n:,} {name.removeprefix('n_')}"
                for name, value in vars(self).items()
                if name.startswith("n_") == counted and (n := value if counted else len(value))
            )
            for counted in (True, False)
        )
        return (rows or "nothing new") + (f" (sources: {files})" if files else "")

    def __repr__(self) -> str:
        return f"<Update: {self}>"


class Intake:
    """One call's way through a source. `stop` is asked before each file."""

    def __init__(self, session: Session, feed: Feed, stop: Callable[[], bool] | None) -> None:
        self._session, self._feed, self._known = session, feed, SourcesRead(session, feed.name)
        self._stop = stop or (lambda: False)
        self._update = Update()

    def read(self, source: Any, batch_id: Any) -> Update:
        paths = [source] if isinstance(source, _PATH) else source
        if not (isinstance(paths, list | tuple) and all(isinstance(p, _PATH) for p in paths)):
            opened = open_source(source, self._feed.request())
            whole = all(file.row_groups is None for file in opened.files)
            if not (opened.files and whole) or batch_id is not None:
                return self._read_batch(opened, batch_id)
            files = with_status(opened.files)
            if hasattr(source, "get_fragments") and self._session.settings.id is None:
                self._refuse_rewritten(files)
            self._read_files(files, {file.name for file in files}, alone=False)
            return self._update
        if batch_id is not None:
            raise InputError("Files are recognised by their paths. Leave out batch_id.")
        named = [os.fsdecode(path) for path in paths]
        for path in named:  # a folder may be empty for now, but a mistyped one would stay so
            if not (os.path.exists(os.path.expanduser(path)) or set(path) & set("*?[:")):
                list_files([path])
        files = list_files(named, required=False)
        self._read_files(files, set(named), alone=isinstance(source, _PATH))
        return self._update

    def _refuse_rewritten(self, live: list[File]) -> None:
        """A table that deletes or compacts puts old rows in new files."""
        if gone := self._known.paths() - set(map(_known_as, live)):
            raise InputError(
                f"The dataset lacks {min(gone)}, which was read before, so its new files may "
                "repeat old rows. Pass only new rows with a batch_id, or use a monitor with an id."
            )

    def _read_batch(self, source: Source, batch_id: Any) -> Update:
        if source.files and batch_id is None:
            raise InputError("This dataset holds parts of files. Pass a batch_id, or whole files.")
        with self._session.transaction():
            if batch_id is not None:
                if not self._known.claim_batch(str(batch_id)):
                    return Update(skipped=[str(batch_id)])
                self._update.added.append(str(batch_id))
            self._count(self._feed.add(self._session, source))
        return self._update

    def _read_files(self, files: list[File], named: set[str], *, alone: bool) -> None:
        update = self._update
        # In order of arrival, so that the last label wins.
        for file in sorted(files, key=lambda file: file.modified or 0):
            if self._stop():
                return
            path = _known_as(file)
            known = self._known.file(path)
            unchanged = known is not None and known[:2] == (file.size, file.modified)
            if unchanged or (file.size == 0 and file.may_be_empty):
                update.skipped.append(file.name)
                continue
            try:
                with self._session.transaction():
                    counts = self._read_file(file, path, trusted=file.name in named)
            except InputError as error:
                unfinished = isinstance(error, UnreadableError)
                if unfinished and now() - (file.modified or 0) / 1e9 < PATIENCE:
                    update.waiting[file.name] = str(error)
                elif alone and file.name in named:
                    raise
                else:
                    update.failed[file.name] = str(error)
            else:
                if counts is not None:
                    update.added.append(file.name)
                    self._count(counts)
        problems = {"waiting": update.waiting, "failed": update.failed, "changed": update.changed}
        problems = {kind: found for kind, found in problems.items() if found}
        if problems != self._session.fact(f"{self._feed.name}_problems", {}):
            self._session.set_fact(f"{self._feed.name}_problems", problems)

    def _read_file(self, file: File, path: str, *, trusted: bool) -> Counter[str] | None:
        """Add what is new in a file, and count it."""
        name, update = printable(file.name), self._update
        if file.is_pipe or file.size is None:
            raise InputError(f"{name} is a pipe, which cannot be read just once. Pass a file.")
        file.format = format_of(file)
        known, n_old = self._known.file(path), 0  # another writer may have come first
        digest = _digest(file, file.size, whole_rows=not trusted)
        same = known if known and known.digest == digest else self._moved(file, digest)
        if same is not None:
            self._remember(path, file, digest, same.n_rows)
            update.skipped.append(file.name)
            return None
        if known is not None:
            if (
                _is_text(file)
                and file.size > known.size
                and _digest(file, known.size) == known.digest
            ):
                n_old, outcome = known.n_rows, "It has grown, and only its new rows were read."
            elif self._feed.rereads:
                outcome = "It was read again, and its labels replace the earlier ones."
            else:
                update.changed[file.name] = (
                    f"{name} changed after it was read, and was not read again. Restore or remove "
                    "it, and put any new rows in a new file."
                )
                return None
        source = self._feed.open(file)
        counts = self._feed.add(self._session, _after(source, n_old) if n_old else source)
        with file_errors(file.name, "data"):
            after = file.filesystem.get_file_info(file.path)
        if (after.size, after.mtime_ns) != (file.size, file.modified):
            raise UnreadableError(f"{name} is still being written.")
        self._remember(path, file, digest, n_old + counts["n_read"])
        if known is not None:
            update.changed[file.name] = f"{name} changed after it was read. {outcome}"
        return counts

    def _moved(self, file: File, digest: bytes) -> FileRecord | None:
        """The record of this very file under a path that it has left."""
        for path in self._known.paths_like(digest, file.modified):
            if file.filesystem.get_file_info(path.split("://")[-1]).type == fs.FileType.NotFound:
                return self._known.file(path)
        return None

    def _remember(self, path: str, file: File, digest: bytes, n_rows: int) -> None:
        self._known.remember(path, FileRecord(file.size or 0, file.modified, digest, n_rows))

    def _count(self, counts: Counter[str]) -> None:
        for name in counts.keys() & vars(self._update):
            setattr(self._update, name, getattr(self._update, name) + counts[name])


def _known_as(file: File) -> str:
    return os.path.realpath(file.path) if file.is_local else file.name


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


def _after(source: Source, n_rows: int) -> Source:
    """The rows of a source that follow its first `n_rows`."""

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

    return Source(pieces, repeatable=False)
