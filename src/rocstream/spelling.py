"""One spelling for a value that files write in several ways."""

import re
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any

NUMBER = r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?"
NUMBER_WITH_EITHER_MARK = r"[+-]?(?:\d+(?:[.,]\d*)?|\.\d+)(?:[eE][+-]?\d+)?"
# As pandas and R write whole numbers. With a leading zero it is a code: 007 is not 7.
_WHOLE = re.compile(r"-?(0|[1-9]\d{0,37})\.0+|-?[1-9](\.\d{1,37})?e\+[0-3]\d", re.ASCII)
_DECIMAL_COMMA = re.compile(r"-?\d+,(\d\d?|\d{4,})", re.ASCII)  # not 1,234, which may be thousands
_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)


def as_written(value: Any) -> str | None:
    """A value as a CSV file or a folder name would spell it."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return None if value is None else str(value).lower() if type(value) is bool else str(value)


def identity(value: Any) -> str | None:
    """The same text for 7, "7" and "7.0", and for all spellings of a boolean or of a time."""
    text = as_written(value)
    if text is None or not (text[:1].isdigit() or text[:1] in "-TF"):
        return text
    if text in ("True", "TRUE", "False", "FALSE"):
        return text.lower()
    if _DECIMAL_COMMA.fullmatch(text):
        text = text.replace(",", ".")
    if _WHOLE.fullmatch(text) and (number := Decimal(text)) == int(number):
        return str(int(number))
    if _DATE.match(text) and isinstance(moment := parse_moment(text), datetime):
        if moment.tzinfo and date.min < moment.date() < date.max:
            moment = moment.astimezone(UTC).replace(tzinfo=None)
        return str(moment.date() if moment.timetz() == time() else moment)
    return text


def parse_moment(text: str) -> date | None:
    """A date or a time in ISO's form, or as warehouses write it."""
    try:
        if len(text) <= 10:
            return date.fromisoformat(text) if len(text) == 8 or not text.isdigit() else None
        usual = re.sub(r" (?=Z$|[+-][\d:]+$)", "", re.sub(r"(UTC|GMT)$", "Z", text))
        return None if text.isdigit() else datetime.fromisoformat(usual)
    except ValueError:
        return None
