"""Holds a source's windows until it is known what they replace."""

from collections.abc import Iterator, Mapping
from threading import Lock

from rocstream.monitor.store.session import Session
from rocstream.monitor.window import Window
from rocstream.state.state import merge_all


class Staging:
    """Threads may share it. It lasts no longer than the session's transaction."""

    def __init__(self, session: Session, name: str) -> None:
        self._session, self._prefix, self._lock = session, f"staged {name}", Lock()
        self._held: dict[int, Window] = {}
        self._n_spilled: dict[int, int] = {}

    @property
    def starts(self) -> set[int]:
        return self._held.keys() | self._n_spilled.keys()

    def hold(self, windows: Mapping[int, Window]) -> None:
        with self._lock:
            for start, window in windows.items():
                held = self._held.get(start)
                self._held[start] = window if held is None else held.merged(window)

    def spill(self, windows: Mapping[int, Window]) -> None:
        """Put windows in the file, to free their memory."""
        with self._lock:
            for start, window in windows.items():
                self._n_spilled[start] = n = self._n_spilled.get(start, 0) + 1
                self._session.save(f"{self._prefix} {n}", start, window)

    def take(self, start: int) -> Window | None:
        windows = filter(None, self._taken(start))
        return merge_all(windows) if start in self._held or start in self._n_spilled else None

    def _taken(self, start: int) -> Iterator[Window | None]:
        yield self._held.pop(start, None)
        for n in range(self._n_spilled.pop(start, 0)):
            yield self._session.load(kind := f"{self._prefix} {n + 1}", start)
            self._session.discard(kind, start)
