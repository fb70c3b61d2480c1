"""Writes a file in one step, or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rocstream.errors import RocstreamError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A file to write, which then replaces `path` in one step, or leaves it as it was."""
    target = Path(path).expanduser().resolve()
    scratch = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        if target.exists() and not target.is_file():  # a pipe or a device cannot be replaced
            yield target
            return
        yield scratch
        with open(scratch, "r+b") as file:
            os.fsync(file.fileno())
        if target.exists():
            scratch.chmod(target.stat().st_mode)
        scratch.replace(target)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise RocstreamError(f"Cannot write {os.fspath(path)}: {reason}.") from error
    finally:
        if os.path.exists(scratch):
            scratch.unlink()
