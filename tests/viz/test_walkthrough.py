import html
import json
import re
import shutil

import numpy as np
import pytest

import viz
from support import leaf
from tinygrad_ann import nn

NAMES = ["w\\", "<lambda>", "x\\N", "&lt;", "a|{b", 'say "hi"', "fc:w", "</script>", "<!--", "$svg"]
QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


def diamond(name="x"):
    """h is used twice, so it has to wait. L = 2h + h² with h = 3x, at x = 1."""
    h = (leaf(1.0, name) * 3).named("h")
    return ((h * 2).named("p") + (h**2).named("q")).named("L")


def sentences(walkthrough):
    steps = json.loads(re.search(r"const data = (.*);", walkthrough.html)[1])["steps"]
    return [step["sentence"] for step in steps]


def test_the_story_goes_forward_then_back_and_says_why_a_node_waits():
    told = sentences(viz.walkthrough(diamond()))
    assert told[:6] == [
        "We start from what is given: x = 1.",
        "Compute h = x·3 = 3.",
        "Compute p = h·2 = 6.",
        "Compute q = h² = 9.",
        "Compute L = p+q = 15.",
        "The backward pass starts from ∂L/∂L = 1.",
    ]
    assert "sends 1 × 6 = 6 to h, which must wait: it also feeds p" in told[8]
    assert "adds up 2 + 6 to get ∂L/∂h = 8" in told[9]
    assert "sends 8 × 3 = 24 to x" in told[10]
    assert told[11].endswith("∂L/∂x = 24.")


def test_arrays_and_folded_parts_have_their_sentences_too():
    model = nn.MLP([3, 4, 2])
    loss = model(np.ones((5, 3))).sum()
    assert any("sends xᵀ @ ∇z₁ to W₁" in each for each in sentences(viz.walkthrough(loss)))
    assert sentences(viz.walkthrough(loss, depth=1))[1].startswith("Run layers.0, folded")


def test_the_page_refers_to_nothing_outside_itself():
    page = viz.walkthrough(diamond()).html
    assert re.findall(r'(?:src|href)="(.*?)"', page) == ["data:,"]
    assert "@import" not in page


def test_a_notebook_gets_the_page_in_a_frame_of_its_own():
    walkthrough = viz.walkthrough(diamond('"><b>'))
    source = re.fullmatch(
        r'<iframe [^>]*srcdoc="([^"]*)"[^>]*></iframe>', walkthrough._repr_html_()
    )
    assert html.unescape(source[1]) == walkthrough.html


def test_only_html_can_be_saved(tmp_path):
    with pytest.raises(ValueError, match=r"must end in \.html"):
        viz.walkthrough(diamond()).save(tmp_path / "steps.png")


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


def visible(page, selector):
    return page.locator(f"main {selector} text:visible").all_text_contents()


@pytest.mark.slow
def test_buttons_and_keys_step_through_and_a_node_visibly_waits(page, tmp_path):
    page.goto(viz.walkthrough(diamond()).save(tmp_path / "steps.html").as_uri())
    h = ".box.n1"
    assert visible(page, h) == ["h = x·3", "∂L/∂h"]
    page.click("#next")
    assert visible(page, h) == ["h = x·3", "3", "∂L/∂h"]
    assert page.inner_text("#phase") == "Forward pass"
    for _ in range(7):
        page.keyboard.press("ArrowRight")
    assert "must wait" in page.inner_text("#sentence")
    assert visible(page, ".waiting") == ["h = x·3", "3", "∂L/∂h", "+6", "1 of 2 in"]
    page.keyboard.press("ArrowRight")
    assert visible(page, h)[3:] == ["2", "+6", "= 8"]
    assert page.locator(".waiting").count() == 0
    page.click("#back")
    assert visible(page, h)[3:] == ["+6", "1 of 2 in"]
    page.keyboard.press("Home")
    page.keyboard.press("ArrowLeft")
    assert page.inner_text("#count") == "1 / 12"
    assert visible(page, ".flow") == []


@pytest.mark.slow
def test_play_runs_to_the_end_and_can_be_paused(page, tmp_path):
    page.clock.install()
    page.goto(viz.walkthrough(diamond()).save(tmp_path / "steps.html").as_uri())
    page.click("#play")
    page.clock.run_for(6100)
    page.click("#play")
    paused = page.inner_text("#count")
    page.clock.run_for(60_000)
    assert page.inner_text("#count") == paused not in ("1 / 12", "2 / 12", "12 / 12")
    page.click("#play")
    page.clock.run_for(60_000)
    assert (page.inner_text("#count"), page.inner_text("#play")) == ("12 / 12", "Play")
    assert page.locator(".unknown").count() == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_names_are_shown_exactly_as_typed(page, tmp_path, name):
    page.goto(viz.walkthrough(diamond(name)).save(tmp_path / "steps.html").as_uri())
    assert page.inner_text("#sentence") == f"We start from what is given: {name} = 1."
    assert visible(page, ".box.n0")[0] == name


@pytest.mark.slow
def test_two_walkthroughs_on_one_page_step_separately(page):
    page.set_content("".join(viz.walkthrough(diamond(name))._repr_html_() for name in "xy"))
    first, second = page.frames[1:]
    first.click("#next")
    assert (first.inner_text("#count"), second.inner_text("#count")) == ("2 / 12", "1 / 12")
