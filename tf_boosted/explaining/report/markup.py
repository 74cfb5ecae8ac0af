"""Pieces of HTML. Any string that is not `Markup` is text, and is escaped."""

import html
import io
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tf_boosted._util.checks import import_extra
from tf_boosted.explaining.charts import OFF_SCREEN
from tf_boosted.explaining.summary import printable

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2330; background: #fff;
  max-width: 66rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
h1 { margin-bottom: 0; }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #d5dae3; }
nav a { margin-right: 1rem; color: #1f5fa8; display: inline-block; }
table { border-collapse: collapse; margin: 0.5rem 0 1rem; }
th, td { text-align: left; vertical-align: top; padding: 0.2rem 1.5rem 0.2rem 0;
  border-bottom: 1px solid #eceff4; font-variant-numeric: tabular-nums; }
th { font-weight: 600; overflow-wrap: normal; }
summary { cursor: pointer; color: #1f5fa8; }
figure { margin: 0.5rem 0; max-width: 100%; break-inside: avoid; }
figcaption, .note { color: #586174; }
svg { max-width: 100%; height: auto; }
.charts { display: grid; gap: 1rem 2rem;
  grid-template-columns: repeat(auto-fill, minmax(min(26rem, 100%), 1fr)); }
.warnings li { background: #fff4d6; margin: 0.3rem 0; padding: 0.3rem 0.6rem; }
"""
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


class Markup(str):
    pass


def joined(parts: Iterable[str]) -> Markup:
    return Markup("".join(p if isinstance(p, Markup) else html.escape(printable(p)) for p in parts))


def tag(name: str, *parts: str, **attributes: str) -> Markup:
    """An attribute's name may end in an underscore, as `class_` must."""
    given = "".join(f' {key.rstrip("_")}="{joined([text])}"' for key, text in attributes.items())
    return Markup(f"<{name}{given}>{joined(parts)}</{name}>")


def table(header: Sequence[str] | None, rows: Iterable[Sequence[str]]) -> Markup:
    """Without a header, each row begins with its own."""
    top = [tag("tr", *(tag("th", cell) for cell in header))] if header else []
    left = {"style": "text-align: left"}  # A notebook would set them to the right.
    lines = (
        tag(
            "tr",
            tag("td" if header else "th", first, **left),
            *(tag("td", c, **left) for c in rest),
        )
        for first, *rest in rows
    )
    return tag("table", *top, *lines)


def figure(draw: Callable[[Any], Any], caption: str = "") -> Markup:
    """`draw` takes an `ax` argument, and returns the axes."""
    style, svg = import_extra("matplotlib.style", "plots", "report"), io.StringIO()
    own = {"svg.fonttype": "none", "svg.hashsalt": "tf_boosted", "font.size": 11}
    with style.context(["default", own]), warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "Glyph|Matplotlib currently"
        )  # The browser has the fonts.
        blank = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        draw(OFF_SCREEN).figure.savefig(svg, format="svg", metadata=blank)
    opening, _, rest = svg.getvalue()[svg.getvalue().index("<svg") :].partition(">")
    # Its groups would share their ids with those of every other chart.
    drawing = re.sub(r' xmlns\S*="\S*"', "", opening) + ">" + re.sub(r'<g id="\w+"', "<g", rest)
    return tag("figure", Markup(drawing), *([tag("figcaption", caption)] if caption else []))


def document(title: str, *parts: str) -> str:
    head = Markup(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
    )
    head = tag("head", head, tag("title", title), tag("style", Markup(_STYLE)))
    return f"<!DOCTYPE html>\n{tag('html', head, tag('body', *parts), lang='en')}\n"
