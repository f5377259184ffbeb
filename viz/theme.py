"""The colours and fonts of every picture. Values are blue, and gradients are orange."""

import re
from typing import Literal, TypeAlias

Theme: TypeAlias = Literal["light", "dark"]

FONT, BOLD_FONT = "Helvetica", "Helvetica-Bold"
PAGE_FONT = "Helvetica, Arial, sans-serif"
TINY, SMALL, NORMAL, LARGE = 11, 13, 14, 15  # type sizes, in points
DPI = 144

PAPER = "#FFFFFF"
INK = "#1F2933"
MUTED = "#5B6773"
OUTLINE = "#9AA5B1"
PANEL = "#F5F7FA"
PANEL_OUTLINE = "#D5DBE1"
INACTIVE = "#E4E7EB"

VALUE = "#0B5CAD"
VALUE_FILL = "#E3EFFB"

GRADIENT = "#A84300"  # for text
GRADIENT_LINE = "#D26A0C"
GRADIENT_FILL = "#FFF0DF"
GRADIENT_FAINT = "#E6D2BD"

ALARM = "#C81E3A"
ALARM_FILL = "#FDE3E7"

# One colour for each class or curve of a plot.
SERIES = (
    *(VALUE, GRADIENT_LINE, "#1B8A6B", "#8E5BB5", ALARM),
    *("#4FA8D8", "#B59A00", "#D977AE", "#7A5230", MUTED),
)

# What each colour becomes on a dark ground. Any other stays as it is.
DARK = {
    PAPER: "#14181F",
    INK: "#E8ECF1",
    MUTED: "#A9B4C0",
    OUTLINE: "#6E7A88",
    PANEL: "#1E252E",
    PANEL_OUTLINE: "#3B4551",
    INACTIVE: "#2E3742",
    VALUE: "#82BCFA",
    VALUE_FILL: "#17314F",
    ALARM: "#FF7A90",
    ALARM_FILL: "#4A1A24",
    GRADIENT: "#FFB570",
    GRADIENT_LINE: "#F08C2E",
    GRADIENT_FILL: "#3A2816",
    GRADIENT_FAINT: "#66503A",
}


def palette(theme: Theme) -> dict[str, str]:
    """The colours that differ in this theme."""
    if theme not in ("light", "dark"):
        raise ValueError(f"theme must be 'light' or 'dark', not {theme!r}.")
    return DARK if theme == "dark" else {}


def recoloured(source: str, theme: Theme) -> str:
    """DOT in this theme. Users' text is safe, as an escaped label holds no quotation mark."""
    colours = palette(theme)
    swap = lambda found: re.sub("#[0-9A-F]{6}", lambda c: colours.get(c[0], c[0]), found[0])
    return re.sub(r'color="[^"]*"', swap, source)
