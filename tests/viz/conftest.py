import shutil

import pytest

QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@pytest.fixture
def page(browser):
    page, problems = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on(
        "request", lambda sent: sent.url.startswith(("file:", "data:")) or problems.append(sent)
    )
    yield page
    page.close()
    assert not problems


@pytest.fixture(params=["file", "notebook"])
def place(request):
    return request.param


@pytest.fixture(params=[(1280, 720), (390, 700)], ids=["slide", "phone"])
def opened(request, place, page, tmp_path):
    """Show a walkthrough or a recording, and return the frame that holds it."""

    def open_it(result):
        page.set_viewport_size(dict(zip(("width", "height"), request.param)))
        if place == "file":
            page.goto(result.save(tmp_path / "page.html").as_uri())
        else:
            page.set_content(f"<body style='margin: 4px'>{result._repr_html_()}")
        page.frames[-1].click("#sentence")
        return page.frames[-1]

    return open_it
