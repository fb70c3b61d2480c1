"""Users' text, kept as text."""

from matplotlib import rcParams
from matplotlib.font_manager import FontProperties, findfont, get_font

from rocstream.errors import printable

_LABEL_WIDTH = 48


def shortened(text: object, width: int) -> str:
    """Printable, and cut in the middle: long names tend to differ at their ends."""
    return _cut(printable(_cut(str(text), width)), width)


def literal(text: object) -> str:
    """What to give matplotlib so that it shows `text`, and reads nothing into it."""
    families = rcParams["font.family"]
    fonts = [get_font(findfont(FontProperties(family=[family]))) for family in families]
    # A character that no font has would be a box like any other, so it is spelled out.
    drawable = "".join(
        c if any(font.get_char_index(ord(c)) for font in fonts) else ascii(c)[1:-1]
        for c in shortened(text, _LABEL_WIDTH)
    )
    escaped = _cut(drawable, _LABEL_WIDTH).replace("$", r"\$")
    # Legends leave out a label that starts with an underscore.
    return " " * escaped.startswith("_") + escaped


def _cut(text: str, width: int) -> str:
    half = (width - 3) // 2
    return text if len(text) <= width else f"{text[:half]}...{text[-half:]}"
