"""``report.html`` in Chromium, which may load nothing else and must raise no error."""

import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright

from sb3_control.report import groups
from sb3_control.report.reading import read
from sb3_control.report.write import write_report
from tests.helpers import command
from tests.report.helpers import write_run

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
HOSTILE = [
    "</script><script>alert(1)</script>",
    "<img src=x onerror=alert(1)><!--",
    "<a href='javascript:alert(1)'>%{y}</a> $x^2$ &amp;",
    "W" * 300,
]
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="There is no Chromium on the PATH")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[*OFFLINE, "--disable-gpu"])


@pytest.fixture
def visit(browser, tmp_path):
    """Opens the report in ``tmp_path / "out"``."""
    context, trouble = browser.new_context(offline=True), []

    def open_page(width=1200):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 900})
        page.on("request", lambda request: request.url.endswith("report.html") or trouble.append(request.url))
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.goto((tmp_path / "out/report.html").as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        return page

    yield open_page
    context.close()
    assert trouble == []


def write(tmp_path, runs="runs"):
    command(f"runs={tmp_path / runs}", f"out={tmp_path / 'out'}", "episodes=1", module="sb3_control.compare")


def column(page, name):
    table = page.locator("table").first
    place = table.locator("th").all_text_contents().index(name) + 1
    return table.locator(f"tbody tr:not([hidden]) td:nth-child({place})").all_text_contents()


def lines(page):
    return page.evaluate("document.querySelector('.plot').data.filter(line => line.name)")


@pytest.mark.parametrize("width", [1200, 360])
def test_one_run_has_a_curve_that_switches_shows_values_and_hides(trained, tmp_path, visit, width):
    write(tmp_path, trained().path)
    page, rows = visit(width), trained().scores()
    assert [line["meta"] for line in lines(page)] == ["score", "window", "solved"]
    assert page.evaluate("document.images[0].naturalWidth") == 800
    expect(page.locator(".plot")).to_contain_text("threshold")
    for axis, place in (("Env steps", "env_steps"), ("Seconds", "wall_seconds"), ("Episodes", "episode")):
        page.get_by_role("button", name=axis).click()
        assert lines(page)[0]["x"] == pytest.approx([getattr(row, place) for row in rows])
    page.locator(".nsewdrag").hover(force=True)
    expect(page.locator(".hoverlayer")).to_contain_text(f"score: {rows[2].score:.2f}")
    page.locator(".legendtoggle").first.click()
    expect(page.locator(".scatterlayer .trace")).to_have_count(2)
    page.get_by_role("button", name="Seconds").click()
    expect(page.locator(".scatterlayer .trace")).to_have_count(2)


@pytest.mark.parametrize("width", [1200, 360])
def test_hostile_names_and_notes_stay_text(tmp_path, visit, width):
    for score, text in enumerate(HOSTILE):
        write_run(tmp_path / f"runs/<b>{score}", [score], env__name=HOSTILE[0], init_from=text, note=text)
    write(tmp_path)
    page = visit(width)
    assert column(page, "Note") == HOSTILE[::-1] and page.locator("h2").first.text_content() == HOSTILE[0]
    expect(page.locator(".legendtext")).to_have_count(4)
    assert page.locator("a, b, img").count() == 0
    write(tmp_path, "runs/<b>1")
    expect(visit(width).locator("body")).to_contain_text(f"Note: {HOSTILE[1]}")


def test_500_runs_sort_and_filter_and_the_curves_follow(tmp_path, visit):
    write_run(tmp_path / "run", range(50))
    one = read(tmp_path / "run", "run")
    records = [
        replace(
            one,
            name=f"run{index}x",
            config=one.config | {"algo.batch_size": index // 2 + 1, "note": f"idea {index // 2 % 5}"},
            scores=[row._replace(score=row.score * (index - 100) / 500) for row in one.scores],
        )
        for index in range(500)
    ]
    write_report(groups.group(records), tmp_path / "out")
    page = visit()
    assert len(column(page, "#")) == 250 and lines(page)[0]["meta"] == "#1"
    page.get_by_role("button", name="Final score").first.click()
    finals = [float(cell.split()[0]) for cell in column(page, "Final score")]
    assert finals == sorted(finals) and finals[0] < 0 and lines(page)[0]["meta"] == "#250"
    page.get_by_label("Filter").fill("RUN499x idea")
    assert column(page, "#") == ["1"] and len(lines(page)) == 1
    page.get_by_label("Filter").fill("nothing has this")
    expect(page.locator("output")).to_have_text("0 of 250 rows")
