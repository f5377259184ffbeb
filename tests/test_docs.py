"""The manual runs, its links lead somewhere, and its reference pages follow the code."""

import inspect
import re
from pathlib import Path

import pytest

from docs.tools import api, operations, snippets
from tinygrad_ann import ops

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
MANUAL = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
PAGES = [*MANUAL, ROOT / "CHANGELOG.md", ROOT / "examples/README.md", ROOT / "benchmarks/README.md"]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def without_blocks(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def links(page):
    """Each relative link or image on `page`, as (file, anchor)."""
    prose = re.sub(r"`[^`]*`", "", without_blocks(page))
    targets = map("".join, re.findall(r'\]\(([^)\s]+)\)|src="([^"]+)"', prose))
    parts = (target.partition("#") for target in targets if "://" not in target)
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in parts]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", without_blocks(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", MANUAL, ids=name_of)
def test_every_snippet_runs_and_prints_what_the_page_shows(page, tmp_path, capsys):
    snippets.run(page, tmp_path)
    printed = capsys.readouterr().out
    for shown in re.findall(r"```\n\n```text\n(.*?)\n```", page.read_text("utf-8"), re.DOTALL):
        assert shown in printed


def test_a_failing_snippet_is_reported_at_its_line_of_the_page(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\nx = 1\n```\n\nText.\n\n```python\nassert x == 2\n```\n")
    with pytest.raises(AssertionError) as failure:
        snippets.run(page, tmp_path)
    assert (failure.traceback[-1].path, failure.traceback[-1].lineno + 1) == (page, 8)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_and_images_resolve(page):
    assert [
        f"{file}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ] == []


def test_the_readme_lists_every_page():
    assert set(MANUAL[1:]) <= {file for file, _ in links(MANUAL[0])}


def test_every_picture_is_shown_somewhere():
    assert set(DOCS.rglob("*.png")) <= {file for page in PAGES for file, _ in links(page)}


def test_the_readme_opens_with_the_snippet_that_draws_its_picture():
    pages = ROOT / "README.md", DOCS / "pictures.md"
    shown, drawn = (snippets.SNIPPET.search(page.read_text("utf-8"))[1] for page in pages)
    assert shown == drawn


@pytest.mark.parametrize(("name", "writer"), [("api.md", api), ("operations.md", operations)])
def test_the_reference_is_current(name, writer):
    fix = "Run: python docs/generate.py --no-pictures"
    assert (DOCS / name).read_text("utf-8") == writer.page(), fix


def test_the_reference_has_every_operation():
    page = operations.page()
    assert [name for name in ops.__all__ if f"| `{name}(" not in page] == []


def test_every_public_name_has_a_docstring():
    public = {f"tg.{name}": getattr(ops, name) for name in ops.__all__}
    for section in api.sections().values():
        for name, item in section.items():
            members = api.members(item) if inspect.isclass(item) else {}
            public |= {name: item} | {f"{name}.{key}": member for key, member in members.items()}
    assert {"tg.fit", "Tensor.grad", "estimators.MLPRegressor.partial_fit"} <= set(public)
    assert [name for name, item in public.items() if not item.__doc__] == []
