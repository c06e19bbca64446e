"""A run's report in a real browser."""

import io
import shutil

import emulator
import numpy as np
import pytest
from helpers import TINY, check_page, gpuchar
from matplotlib.image import imread
from playwright.sync_api import expect

HOSTILE = "<script>document.title='owned'</script><img src=x> $a^$"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """The pages alone, copied away from their run."""
    folder = tmp_path_factory.mktemp("browser")
    env = emulator.environment(gpus=2, driver=HOSTILE) | {"GPUCHAR_HOST": HOSTILE}
    result = gpuchar(
        "run", "--config", *TINY, "memory.modes=seq,con", f"health.expect_model={HOSTILE}", cwd=folder, env=env
    )
    assert result.returncode == 1, result.stdout  # the model is not the expected one
    return shutil.move(folder / "results/default/report", folder / "a copy")


@pytest.mark.parametrize("width", [360, 1280])
@pytest.mark.parametrize("name", ["index.html", "memory.html"])
def test_a_page_stands_alone_and_text_stays_text(chromium, report, name, width):
    page = check_page(chromium, report / name, width)
    assert HOSTILE in page.inner_text("main") and "owned" not in page.title()
    assert page.locator("main img, main .meter").count() >= 2


def test_the_verdict_is_on_the_first_screen_and_links_lead_to_the_suites(chromium, report):
    page = check_page(chromium, report / "index.html", 360)
    box = page.locator(".verdict").first.bounding_box()
    assert box["y"] + box["height"] < page.viewport_size["height"]
    page.locator("nav").get_by_role("link", name="Memory").click()
    assert page.url == (report / "memory.html").as_uri()


def test_the_main_figures_are_on_the_first_screen_and_lead_to_their_plots(chromium, report):
    page = check_page(chromium, report / "index.html", 1280)
    box = page.locator(".matrix").bounding_box()
    assert box["y"] + box["height"] < page.viewport_size["height"]
    links = page.evaluate("[...document.querySelectorAll('main a')].map(link => link.href)")
    targets = sorted({link for link in links if "#" in link})
    assert {link.split("#")[1].rpartition("-memory")[0] for link in targets} >= {"plot-gpu1", "row-gpu1"}
    for link in targets:  # those of the second GPU are folded away until then
        page.goto(link)
        expect(page.locator("figure:has(:target) img" if "#plot" in link else ":target")).to_be_visible()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_page_and_its_plots_follow_the_systems_theme(chromium, report, scheme):
    page = check_page(chromium, report / "memory.html", 1280)
    page.emulate_media(color_scheme=scheme)
    for part in (page.locator("h1"), page.locator("main img").first):
        lightness = np.median(imread(io.BytesIO(part.screenshot()))[..., :3])
        assert lightness > 0.9 if scheme == "light" else lightness < 0.2
