import runpy
from pathlib import Path

from tinygrad_ann import ops

DOCS = Path(__file__).parents[2] / "docs"


def test_the_page_of_operations_is_current_and_complete():
    page = runpy.run_path(str(DOCS / "operations.py"))["page"]()
    assert (DOCS / "operations.md").read_text("utf-8") == page, "Run python docs/operations.py."
    assert [name for name in ops.__all__ if f"| `{name}(" not in page] == []
