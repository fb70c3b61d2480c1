"""Several passes over the checked rows of several scores. A one-shot source is spooled to disk."""

import os
import pickle
import tempfile
from collections.abc import Callable, Sequence
from typing import IO, TypeVar

from rocstream.accumulate.exact import spilling
from rocstream.columns.check import Checker
from rocstream.columns.classes import LabelReader
from rocstream.columns.rows import Rows
from rocstream.options import Options
from rocstream.run.local import Checked, Consumer, run
from rocstream.sources.request import Request
from rocstream.sources.source import Source

T_co = TypeVar("T_co", covariant=True)


class Passes:
    """Close it to free the spool."""

    def __init__(
        self,
        source: Source,
        request: Request,
        options: Options,
        spill_dir: str | os.PathLike[str] | None,
    ) -> None:
        self.labels = LabelReader(options)
        self._source, self._request, self._options = source, request, options
        self._roles = [role for role in request.columns if role.startswith("score")]
        self._spill_dir = spill_dir
        self._spool: IO[bytes] | None = None

    def close(self) -> None:
        if self._spool is not None:
            self._spool.close()

    def run(
        self,
        make_folder: Callable[[], Consumer[Sequence[Rows], T_co]],
        threads: int,
        progress: bool | None,
    ) -> list[T_co]:
        if self._spool is not None:
            return [self._replay(self._spool, make_folder())]
        if not self._source.repeatable:
            with spilling(self._spill_dir):
                self._spool = tempfile.TemporaryFile(dir=self._spill_dir)  # noqa: SIM115

        def make_worker() -> Checked[Sequence[Rows], T_co]:
            checker = Checker(self._options, self._request, self.labels)
            return Checked(lambda b: self._kept(checker.rows_for(b, self._roles)), make_folder())

        return run(self._source, make_worker, threads, progress)

    def _kept(self, models: list[Rows]) -> list[Rows]:
        if self._spool is not None:
            with spilling(self._spill_dir):
                pickle.dump(models, self._spool, pickle.HIGHEST_PROTOCOL)
                self._spool.flush()
        return models

    @staticmethod
    def _replay(spool: IO[bytes], folder: Consumer[Sequence[Rows], T_co]) -> T_co:
        end = spool.seek(0, os.SEEK_END)
        spool.seek(0)
        while spool.tell() < end:
            folder.add(pickle.load(spool))  # this process wrote it, to a file without a name
        return folder.result()
