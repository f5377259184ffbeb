"""The colours and fonts of every picture. Values are blue, and gradients are orange."""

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
