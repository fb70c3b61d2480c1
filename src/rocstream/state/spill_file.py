"""A temporary file for what does not fit in memory."""

import os
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any, TypeAlias

import pyarrow as pa

from rocstream.errors import RocstreamError

Folder: TypeAlias = str | os.PathLike[str] | None


class SpillFile:
    """It is made by the first write, and has no name, so it goes however the process ends."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self._lock = folder, Lock()
        self.handle: Any = None

    def append(self, data: Any) -> int:
        """Write a contiguous buffer at the next multiple of 8 bytes, and say where that is."""
        with self._lock, self._explained():
            if self.handle is None:
                self.handle = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
                weakref.finalize(self, self.handle.close)
            offset: int = self.handle.seek(-self.handle.seek(0, os.SEEK_END) % 8, os.SEEK_END)
            unwritten = memoryview(data).cast("B")
            while unwritten:
                unwritten = unwritten[self.handle.write(unwritten) :]
        return offset

    def read(self, offset: int, size: int) -> pa.Buffer:
        data = pa.allocate_buffer(size)
        with self._lock, self._explained():
            self.handle.seek(offset)
            unread = memoryview(data).cast("B")
            while unread:
                unread = unread[self.handle.readinto(unread) or size :]
        return data

    def close(self) -> None:
        if self.handle is not None:
            self.handle.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RocstreamError(
                f"Cannot spill scores to {self._folder or tempfile.gettempdir()}: "
                f"{error.strerror}. Free some disk space, or choose another spill_dir."
            ) from error
