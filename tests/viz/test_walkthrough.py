import html
import io
import json
import re

import numpy as np
import pytest
from PIL import Image
from pypdf import PdfReader

import viz
from support import leaf
from tinygrad_ann import nn

from .gallery import GALLERY

NAMES = ["w\\", "<lambda>", "x\\N", "&lt;", "a|{b", 'say "hi"', "fc:w", "</script>", "<!--", "$svg"]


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


def test_only_html_and_pdf_can_be_saved(tmp_path):
    with pytest.raises(ValueError, match=r"must end in \.html"):
        viz.walkthrough(diamond()).save(tmp_path / "steps.png")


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


def test_a_folded_stretch_says_what_repeats_and_what_is_a_product_or_a_sum():
    walkthrough = viz.walkthrough(GALLERY["forty_steps"]()["tensor"])
    told = " ".join(sentences(walkthrough))
    assert "Run 37 repeats of steps like h₂ = tanh(v₂+0.5), v₃ = w·h₂" in told
    assert "by ∂v₃₉/∂v₂, which is a product over 37 repeats, and sends" in told
    assert "by ∂⁺v₃₉/∂w, which is a sum over 37 uses, and sends" in told
    assert re.findall(r"(\d+) of 40 in", walkthrough.html) == ["1", "38", "39"]


def test_the_pdf_has_a_page_for_each_step_and_shows_nothing_early(tmp_path):
    walkthrough = viz.walkthrough(diamond())
    pages = PdfReader(walkthrough.save(tmp_path / "steps.pdf")).pages
    words = ["".join(page.extract_text().split()) for page in pages]
    assert len({tuple(page.mediabox) for page in pages}) == 1
    for sentence, written in zip(sentences(walkthrough), words, strict=True):
        assert "".join(sentence.split()) in written
    assert [i for i, written in enumerate(words) if "24" in written] == [10, 11]
    assert [i for i, written in enumerate(words) if "1of2in" in written] == [8]


# What each step speaks of that cannot be seen whole, in the picture or as a copy, or is too small.
UNSEEN = """() => data.steps.flatMap((step, index) => {
  show(index);
  const within = (it, view) => it.left >= view.left - 1 && it.right <= view.right + 1
    && it.top >= view.top - 1 && it.bottom <= view.bottom + 1;
  const screen = { left: 0, top: 0, right: innerWidth, bottom: innerHeight };
  const isSeen = (node) => [screen, node.closest("main, #closeup").getBoundingClientRect()]
    .every((view) => within(node.getBoundingClientRect(), view))
    && 13 * node.getScreenCTM().a >= 12;
  return step.spokenOf.filter((key) => {
    const nodes = [...document.querySelectorAll(".node." + key + ":not(.echo)")];
    return nodes.length && !nodes.some(isSeen);
  }).map((key) => index + " " + key);
})"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["two_two_two_from_scalars", "recurrent", "forty_steps", "perceptron"]
)
def test_what_a_step_speaks_of_is_in_sight_and_legible(opened, name):
    frame = opened(viz.walkthrough(GALLERY[name]()["tensor"]))
    assert frame.evaluate(UNSEEN) == []
    assert frame.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.slow
def test_a_clicker_and_the_space_bar_work_after_a_click(opened, page):
    frame = opened(viz.walkthrough(diamond()))
    frame.click("#next")
    for key, count in [("PageDown", 3), ("PageUp", 2), ("End", 12), ("Home", 1), ("Space", 2)]:
        page.keyboard.press(key)
        assert frame.inner_text("#count") == f"{count} / 12"
    assert frame.inner_text("#play") == "Pause"
    page.keyboard.press("Space")
    assert (frame.inner_text("#play"), frame.inner_text("#count")) == ("Play", "2 / 12")


@pytest.mark.slow
@pytest.mark.parametrize("theme", ["light", "dark"])
@pytest.mark.parametrize("preference", ["light", "dark"])
def test_the_browsers_automatic_dark_theme_leaves_the_boxes_alone(
    page, tmp_path, theme, preference
):
    page.emulate_media(color_scheme=preference)
    address = viz.walkthrough(diamond(), theme=theme).save(tmp_path / "steps.html").as_uri()
    pictures = []
    for enabled in (False, True):
        session = page.context.new_cdp_session(page)
        session.send("Emulation.setAutoDarkModeOverride", {"enabled": enabled})
        page.goto(address)
        png = page.locator(".box.n0").screenshot(animations="disabled")
        pictures.append(np.array(Image.open(io.BytesIO(png)), int))
    assert np.abs(pictures[0] - pictures[1]).mean() < 1
