"""One web page with a slider and Play, which needs no network and no other file."""

from __future__ import annotations

import html
import json
from importlib import resources
from string import Template

from viz import theme as colours
from viz.theme import Theme


def page(name: str, title: str, theme: Theme, data: object, svg: str = "") -> str:
    """The player around the template `name`, whose script is given `data`."""
    swaps = colours.palette(theme)
    fields = {key: swaps.get(x, x) for key, x in vars(colours).items() if isinstance(x, str)}
    fields |= {"title": title, "scheme": theme, "svg": svg}
    fields["data"] = json.dumps(data, allow_nan=False).replace("<", r"\u003c")
    player, content = (
        resources.files("viz.pages").joinpath(f"{each}.html").read_text(encoding="utf-8")
        for each in ("player", name)
    )
    return Template(player.replace("$content\n", content)).substitute(fields)


def framed(source: str, title: str, height: int) -> str:
    """A page in a frame, which keeps its ids, styles and keys apart from a notebook's."""
    return (
        f'<iframe title="{title}" srcdoc="{html.escape(source)}" '
        f'style="width: 100%; height: min({height}px, 90vh); border: 0"></iframe>'
    )
