"""What a store of schema 1 needs beyond store/from_1.sql."""

from rocstream.gates import Rule
from rocstream.monitor.alerts.rules import needs_labels
from rocstream.monitor.calendar import now
from rocstream.monitor.clock import set_clock
from rocstream.monitor.intake.joining import Joiner
from rocstream.monitor.store.alerts import faults, put_fault
from rocstream.monitor.store.notes import judged_until, mark_judged
from rocstream.monitor.store.session import ALL_TIME, Session


def upgrade(session: Session) -> None:
    newest = session.fact("newest", ALL_TIME[0])
    for start in session.starts():
        session.reach(start, newest)
    set_clock(session)  # which a stray row may have set
    if session.starts():
        session.set_fact("unsketched_until", session.fact("newest", newest))
    if session.fact("as_of", 0) > now():
        session.set_fact("as_of", None)

    own, passed, until = (
        session.fact("rules", []),
        session.fact("passed", {}),
        judged_until(session),
    )
    for fault in faults(session):
        if fault.rule not in own or passed.get(fault.rule, fault.start) > fault.start:
            fault.end, fault.cleared = session.settings.calendar.end_of(fault.start), fault.start
            put_fault(session, fault)
    for text in own if until else ():
        labels = needs_labels(Rule.parse(text))
        mark_judged(session, text, until["labels" if labels else "scores"], needs_labels=labels)
    for name in ("passed", "default_rules"):
        session.set_fact(name, None)

    if session.settings.id is not None:
        joiner = Joiner(session)
        joiner.index_again()
        joiner.finish()
