"""``report.html`` in Chromium, which may load nothing else and must raise no error."""

import io
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from pypdf import PdfReader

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
    """Return a function that opens the report in ``tmp_path / "out"``."""
    context, errors = browser.new_context(offline=True), []

    def open_page(width=1200, scheme="light"):
        page = context.new_page()
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 900})
        page.on("request", lambda request: request.url.endswith("report.html") or errors.append(request.url))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
        page.goto((tmp_path / "out/report.html").as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        return page

    yield open_page
    context.close()
    assert errors == []


def write(tmp_path, runs="runs"):
    command(f"runs={tmp_path / runs}", f"out={tmp_path / 'out'}", "episodes=1", module="sb3_control.compare")


def column(page, name):
    table = page.locator("table").first
    place = table.locator("th").all_text_contents().index(name) + 1
    return table.locator(f"tbody tr:not([hidden]) td:nth-child({place})").all_text_contents()


def lines(page):
    return page.evaluate("document.querySelector('.plot').data.filter(line => line.meta)")


def test_curve_switches_and_hides(trained, tmp_path, visit):
    write(tmp_path, trained().path)
    page, rows = visit(360), trained().scores()
    assert [line["meta"] for line in lines(page)] == ["score", "window", "solved"]
    assert page.get_by_alt_text("A clip").evaluate("clip => clip.naturalWidth") == 800
    expect(page.locator(".plot")).to_contain_text("threshold")
    for axis, place in (("Env steps", "env_steps"), ("Seconds", "wall_seconds"), ("Episodes", "episode")):
        page.get_by_role("button", name=axis).click()
        assert lines(page)[0]["x"] == pytest.approx([getattr(row, place) for row in rows])
    page.get_by_role("checkbox").first.uncheck()
    expect(page.locator(".scatterlayer .trace")).to_have_count(2)
    page.get_by_role("button", name="Seconds").click()
    expect(page.locator(".scatterlayer .trace")).to_have_count(2)


def test_hostile_text_is_escaped(tmp_path, visit):
    for score, text in enumerate(HOSTILE):
        write_run(tmp_path / f"runs/<b>{score}", [score], env__name=HOSTILE[0], init_from=text, note=text)
    write(tmp_path)
    page = visit(360)
    assert column(page, "Note") == HOSTILE[::-1]
    assert page.locator("h2").first.text_content() == HOSTILE[0]
    expect(page.locator(".legend label")).to_have_count(4)
    assert page.locator("a, b, :not(.static) > img").count() == 0
    write(tmp_path, "runs/<b>1")
    expect(visit(360).locator("body")).to_contain_text(f"Note: {HOSTILE[1]}")


def test_curves_follow_sort_and_filter(tmp_path, visit):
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
    assert len(column(page, "#")) == 250
    assert lines(page)[-1]["meta"] == "#1"
    page.get_by_role("button", name="Final score").first.click()
    finals = [float(cell.split()[0].rstrip(",")) for cell in column(page, "Final score")]
    assert finals == sorted(finals)
    assert finals[0] < 0
    assert lines(page)[0]["meta"] == "#250"
    page.get_by_label("Filter").fill("RUN499x idea")
    assert column(page, "#") == ["1"]
    assert len(lines(page)) == 1
    page.get_by_label("Filter").fill("nothing has this")
    expect(page.locator(".filter output")).to_have_text("0 of 250 rows")


def hover(page, x, y):
    plot = page.locator(".plot").first
    plot.scroll_into_view_if_needed()
    place = """(plot, [x, y]) => {
        const { xaxis, yaxis } = plot._fullLayout, box = plot.getBoundingClientRect();
        return [box.x + xaxis._offset + xaxis.d2p(x), box.y + yaxis._offset + yaxis.d2p(y)];
    }"""
    page.mouse.move(*plot.evaluate(place, [x, y]), steps=2)
    return page.locator(".hoverlayer").first


def test_hover_values_match_files(tmp_path, visit):
    write_run(tmp_path / "runs/quick", [1, 5, 9, 13, 17, 21], seed=1, seconds_per_episode=10)
    write_run(tmp_path / "runs/slow", [3, 7, 11, 15, 19, 23], seed=2, seconds_per_episode=25)
    write(tmp_path)
    page = visit()
    page.get_by_label("mean of the last").uncheck()
    for axis, x, y, text in (
        ("Episodes", 3, 10, "score: 10.00 (9.00 to 11.00) at episode 3"),
        ("Env steps", 4, 14, "score: 14.00 (13.00 to 15.00) at env step 4"),
        ("Seconds", 40, 8, "score: 8.00 (3.00 to 13.00) at second 40"),
        ("Seconds", 125, 19, "seed 2: 19.00 at second 125"),
    ):
        page.get_by_role("button", name=axis).click()
        expect(hover(page, x, y)).to_have_text(text)


def print_to_pdf(page):
    """Return the text and images of the printed pages, and check that nothing overflows the paper."""
    printed = PdfReader(io.BytesIO(page.pdf(format="A4")))
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 700, "height": 900})
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.evaluate("document.documentElement.scrollWidth") <= 700
    text = " ".join(sheet.extract_text() for sheet in printed.pages)
    return " ".join(text.split()), [each.image for sheet in printed.pages for each in sheet.images]


def test_print_keeps_whole_curve(tmp_path, visit):
    scores = [0 if 1200 <= episode < 1206 else 35 for episode in range(4000)]
    write_run(tmp_path / "runs/long", scores, status="failed")
    write(tmp_path)
    page = visit(1900)
    assert min(lines(page)[0]["y"]) == 0
    assert lines(page)[0]["x"][-1] == 4000
    expect(page.get_by_role("alert")).to_contain_text("failed")
    text, _ = print_to_pdf(page)
    assert "4000" in text  # The end of the x axis is on the page.
    assert "nothing wrong" not in text
    assert "Env steps" not in text.partition("Deterministic evaluation")[0]


@pytest.mark.slow
def test_print_phone_and_keyboard(tmp_path, visit):
    learning_rates = [(index + 1) / 10_000 for index in range(20)]
    for index, rate in enumerate(learning_rates):
        write_run(tmp_path / f"runs/{index}", [0.001 * (index + 1)] * 3, algo__learning_rate=rate)
    write(tmp_path)
    text, _ = print_to_pdf(visit(1900))
    assert all(f"learning_rate={rate:g} " in text and f" {10 * rate:.3g} " in text for rate in learning_rates)
    page = visit(390, "dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(21, 24, 29)"
    for cell in page.locator("table").first.locator("td[data-column='Final score']").all():
        assert cell.bounding_box()["x"] + cell.bounding_box()["width"] <= 390
    page.get_by_role("button", name="Settings").first.press("Enter")
    assert [float(cell.partition("=")[2]) for cell in column(page, "Settings")] == learning_rates
    styles = {line["meta"]: line["line"] for line in lines(page)}
    page.get_by_role("checkbox").first.press("Space")
    page.get_by_role("button", name="Settings").first.press("Enter")
    assert {line["meta"]: line["line"] for line in lines(page)} | {"#20": styles["#20"]} == styles
    page.get_by_label("Filter").focus()
    while not page.evaluate("document.activeElement.classList.contains('plot')"):
        page.keyboard.press("Tab")
    read_out = set()
    for _ in range(19):
        page.keyboard.press("ArrowDown")
        read_out.add(page.locator("figure output").text_content())
    assert read_out == {f"#{20 - index}: {0.001 * (index + 1):.3g} at episode 1" for index in range(1, 20)}
    page.get_by_label("Filter").fill("learning_rate=0.001")
    assert column(page, "#") == ["11"]


def write_groups(tmp_path):
    """Write three groups of two seeds. The best has a third seed that failed, and the worst a short one."""
    for rank, algo in enumerate(("SAC", "PPO", "TD3")):
        for seed in (rank, rank + 1):
            scores = [-111.88 - rank - seed / 10] * (6 if seed == 3 else 10)
            write_run(tmp_path / f"runs/{algo}-{seed}", scores, seed=seed, **{"algo._target_": f"a.{algo}"})
    write_run(tmp_path / "runs/crash", [0], status="failed", seed=9, **{"algo._target_": "a.SAC"})
    write(tmp_path)


def test_filter_by_column(tmp_path, visit):
    write_groups(tmp_path)
    page = visit()
    for words, numbers in {
        "algo=ppo": "2",
        "seed=2": "23",
        "#3": "3",
        "env=reacher20": "123",
        "score": "",
    }.items():
        page.get_by_label("Filter").fill(words)
        assert column(page, "#") == list(numbers)


def test_best_line_is_on_top(tmp_path, visit):
    write_groups(tmp_path)
    page = visit()
    drawn = page.evaluate("document.querySelector('.plot').data.map(line => line.meta ?? 'band')")
    assert drawn == [*["band"] * 6, "#3", "#3", "#2", "#1"]
    assert lines(page)[1]["hovertext"][0].startswith("#3 seed 2:")
    assert column(page, "Final score")[0].endswith("1 run left out")
    for expected in ({"#2"}, {"#1", "#2", "#3"}):
        page.get_by_role("button", name="only this").nth(1).click()
        assert {line["meta"] for line in lines(page)} == expected


def test_print_follows_screen(tmp_path, visit):
    write_groups(tmp_path)
    page = visit(scheme="dark")
    page.get_by_label("Filter").fill("algo=ppo")
    page.locator(".live > button", has_text="Env steps").click()
    text = " ".join(" ".join(each.extract_text() for each in PdfReader(io.BytesIO(page.pdf())).pages).split())
    assert 'Filtered by "algo=ppo": 1 of 3 rows' in text.replace("\ufb01", "fi")
    assert (text.count("Env steps"), "#2 ppo" in text, "#1 sac" in text) == (2, True, False)


def test_tapped_value_fits_a_phone(tmp_path, visit):
    write_groups(tmp_path)
    page = visit(320)
    for point in range(10):
        page.locator(".plot").press("ArrowRight")
        box = page.locator(".hovertext").bounding_box()
        assert 0 <= box["x"] <= 320 - box["width"], point


def test_print_has_last_frame(trained, tmp_path, visit):
    write(tmp_path, trained().path)
    clip = Image.open(tmp_path / "out/report-clip.gif")
    clip.seek(clip.n_frames - 1)
    (printed,) = print_to_pdf(visit())[1]
    assert np.array_equal(np.asarray(printed.convert("RGB")), np.asarray(clip.convert("RGB")))
