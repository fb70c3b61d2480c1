"""Keeps each window the sum of its sources' parts, as those come and go."""

from collections.abc import Iterable, Mapping

from rocstream.monitor.calendar import HOUR
from rocstream.monitor.intake.joining import Joiner
from rocstream.monitor.intake.reading import Reading
from rocstream.monitor.store.session import ALL_TIME, Session
from rocstream.monitor.store.sources import UNRECORDED, SourcesRead, part_kind
from rocstream.monitor.store.staging import Staging
from rocstream.monitor.window import Window
from rocstream.state.slices import SliceKey
from rocstream.state.state import merge_all


class Parts:
    """The change that one source makes to the windows, with the parts that it replaces."""

    def __init__(self, session: Session, replaced: Iterable[tuple[int, int]] = ()) -> None:
        self._session, self._sources = session, SourcesRead(session, "scores")
        self._replaced: dict[int, set[int]] = {}
        for start, source in replaced:
            self._replaced.setdefault(start, set()).add(source)
        self.read_again = Staging(session, "again")  # for the caller to fill with what is `lacking`

    def lacking(self) -> dict[int, set[int]]:
        """The sources that stay but have no state of their own, each with its windows."""
        found: dict[int, set[int]] = {}
        for start, going in self._replaced.items() if self._session.settings.id is None else ():
            staying = list(self._sources.counted_in(start) - going)
            for source, size in zip(
                staying, self._sources.state_sizes(start, staying), strict=True
            ):
                if size is None:
                    found.setdefault(source, set()).add(start)
        return found

    def expired(self) -> dict[int, bool]:
        """The windows that no longer keep all their rows, and whether those all go."""
        return {
            start: self._sources.counted_in(start) <= going
            for start, going in self._replaced.items()
            if self._session.has("expired", start)
        }

    def apply(self, reading: Reading | None) -> int | None:
        """Returns the earliest window, long over, that has lacked much of what it now gets."""
        session, options, late = self._session, self._session.settings.options, None
        staged = reading.staging.starts if reading else set()
        over = session.clock - session.settings.window - HOUR
        for start in sorted(staged | self._replaced.keys()):
            new = reading.staging.take(start) if reading else None
            if session.settings.id is None:
                before = self._without_replaced(start, reading.source if reading else None, new)
            else:
                before = session.load("window", start)
            if new is not None and late is None and start <= over and start not in self._replaced:
                late = start if _lacked(before, new) else None
            whole = merge_all([*filter(None, [before, new])] or [Window.empty(options)])
            session.replace_window(start, whole, reading.reach if reading and new else ALL_TIME[0])
        if session.settings.id is not None:
            self._join(reading)
        return late

    def _without_replaced(
        self, start: int, source: int | None, new: Window | None
    ) -> Window | None:
        """A window's rows that stay. Beside others, the new source's are also kept on their own."""
        session, sources = self._session, self._sources
        present, going = sources.counted_in(start), self._replaced.get(start, set())
        staying = present - going
        if going:
            own = (session.load(part_kind(each), start) for each in staying)
            kept = list(filter(None, [*own, self.read_again.take(start)]))
            before = merge_all(kept) if kept else None
        else:
            before = session.load("window", start) if present else None
        if source is None or new is None or staying <= {source}:
            sources.discard_states(start, present if len(staying) < 2 else going)
            return before
        if len(staying) == 1 and before is not None:
            session.save(part_kind(*staying), start, before.compact())
        # Rows of no record cannot be read again, so theirs is always kept.
        recorded = staying - {UNRECORDED}
        if source == UNRECORDED or sources.has_room(start, recorded):
            earlier = session.load(part_kind(source), start) if source in staying else None
            session.save(
                part_kind(source), start, (earlier.merged(new) if earlier else new).compact()
            )
            sources.discard_states(start, going)
        else:
            sources.discard_states(start, going | recorded)
        return before

    def _join(self, reading: Reading | None) -> None:
        joiner = (reading and reading.joiner) or Joiner(self._session)
        for start, going in self._replaced.items():
            joiner.remove(start, going)
            self._session.discard("expired", start)
        starts = reading.sketch.parts.keys() if reading and reading.sketch else set[int]()
        joiner.finish(starts)
        if reading and self._replaced:  # its rows were all repeats until now
            for start in starts:
                self._session.reach(start, reading.reach)


def _lacked(before: Window | None, new: Window) -> bool:
    had: Mapping[SliceKey, int] = {} if before is None else before.volumes
    return any(n >= max(had.get(key, 0) / 2, 10) for key, n in new.volumes.items())
