"""The default rule that labels keep coming, and keep finding their rows."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from rocstream.monitor.alerts.tracking import Evidence, Finding
from rocstream.monitor.calendar import DAY, HOUR, WEEK, duration_in_words
from rocstream.monitor.store.alerts import Fault
from rocstream.monitor.store.arrivals import Arrival, arrivals
from rocstream.monitor.store.session import Session
from rocstream.state.slices import SliceKey

RULE = "labels"
_HISTORY, _LEAST_PATIENCE = 8 * WEEK, 6 * HOUR
_FEWEST_DELIVERIES, _FEWEST_UNMATCHED = 6, 30


def evidence(session: Session, first: int, lulls: Sequence[Fault]) -> Evidence:
    """Time goes by the scores, so labels are missed only while those still come.

    `lulls` are faults in the volume. Where the scores have stopped, so will the labels.
    """
    found = [pair for pair in _findings(session, first - _HISTORY, lulls) if pair[0] >= first]
    # A delivery that matches is all it takes to end a fault.
    spans = [(moment, moment, moment + DAY) for moment, _ in found]
    findings = {place: finding for place, (_, finding) in enumerate(found) if finding}
    verdicts: list[dict[SliceKey, bool]] = [{(): p not in findings} for p in range(len(found))]
    return Evidence.of_verdicts(spans, verdicts, lambda place, _: findings[place])


def _findings(
    session: Session, first: int, lulls: Sequence[Fault]
) -> Iterator[tuple[int, Finding | None]]:
    """In order of time. None is for a delivery that matched as usual."""
    clock, good, bad = session.clock, list[int](), list[Arrival]()
    n_matched = n_all = 0
    spans = [(fault.start, fault.end or clock) for fault in lulls if not fault.value]
    since = session.settings.calendar.in_words
    for arrival in (*arrivals(session, first), Arrival(clock, 0, 0, clock)):
        start, matched, unmatched, _ = arrival
        if len(good) >= _FEWEST_DELIVERIES and arrival.since - good[-1] > _LEAST_PATIENCE:
            pause = _usual_pause(good)
            # Until a week has passed, nothing is known of weekends.
            patience = max(3 * pause, 4 * DAY if good[-1] - good[0] < WEEK else _LEAST_PATIENCE)
            patience += sum(end - begin for begin, end in spans if begin < start < end + 2 * WEEK)
            if arrival.since - good[-1] > patience:
                message = (
                    f"No label has found its row since {since(good[-1])}, where pauses of up to "
                    f"{duration_in_words(pause)} are usual. Check the label feed."
                )
                moment = max([good[-1] + patience, *(each.start for each in bad)])
                yield moment, Finding(good[-1], 1, 0, message)
        usual = n_matched / max(n_all, 1)
        if matched and (
            matched > usual / 2 * (matched + unmatched) or unmatched < _FEWEST_UNMATCHED
        ):
            good.append(start)
            bad, n_matched, n_all = [], n_matched + matched, n_all + matched + max(unmatched, 0)
            yield start, None
        elif unmatched > 0 and start + HOUR <= clock:  # or their scores may be about to come
            bad.append(arrival)
            n_found, n_lost = (sum(each[i] for each in bad) for i in (1, 2))
            lack_scores = any(
                start < end + (end - begin) + 2 * DAY and begin - DAY < start
                for begin, end in spans
            )
            if n_lost * (usual or 1) >= _FEWEST_UNMATCHED and not lack_scores:
                message = (
                    f"Labels have stopped matching since {since(bad[0].start)}: {n_found:,} of "
                    f"{n_found + n_lost:,} have found their row"
                    + (f", where {usual:.0%} usually do" if usual else "")
                    + ". Check their ids."
                )
                yield start, Finding(bad[0].start, 1, n_found / (n_found + n_lost), message)


def _usual_pause(deliveries: Sequence[int]) -> int:
    """The longest or, once there have been several weekends, the next: one may be an outage."""
    pauses = sorted(later - earlier for earlier, later in pairwise(deliveries))
    return pauses[-2 if deliveries[-1] - deliveries[0] > 3 * WEEK else -1]
