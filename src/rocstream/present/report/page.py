"""Fills a template that extends base.html, and writes it."""

import os
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from rocstream import __version__
from rocstream.present.plot.literal import shortened
from rocstream.present.wording import count, number
from rocstream.state.replace import replacing

# Longer than any sentence of ours, so that only an outsize name is cut.
_TEXT_WIDTH = 400


def _as_text(value: object) -> object:
    return value if isinstance(value, Markup) else shortened(value, _TEXT_WIDTH)


_TEMPLATES = Environment(
    loader=PackageLoader("rocstream.present.report"),
    autoescape=True,
    finalize=_as_text,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"count": count, "number": number}


def write_page(path: str | os.PathLike[str], template: str, **content: Any) -> None:
    """Every value that the template prints is escaped, printable and of bounded length."""
    page = _TEMPLATES.get_template(template).render(version=__version__, **content)
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")
