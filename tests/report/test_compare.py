import html

import pytest

from sb3_control import compare
from sb3_control.errors import UserError
from sb3_control.report.reading import read
from sb3_control.runs.curve import Record, get_series
from sb3_control.scoring.episodes import Episode
from tests.report.helpers import BASE, table, write_run


def test_seeds_pooled_and_differences_shown(tmp_path):
    for seed, scores in enumerate([[30, 36], [0, 32], [0, 2]]):
        write_run(tmp_path / f"a{seed}", scores, seed=seed, wandb__name=str(seed), threads=seed + 1)
    write_run(tmp_path / "deep/b", [1, 2], algo__tau=0.5, status="running")
    best, other = table(tmp_path)
    assert (best["runs"], best["settings"], other["settings"]) == (
        "3",
        f"algo.tau={BASE['algo']['tau']}",
        "algo.tau=0.5",
    )
    assert [best[f"{what}_to_threshold"] for what in ("runs", "episodes", "seconds")] == ["2", "2", "20.0"]
    assert float(best["final_low"]) < float(best["final_score"]) == pytest.approx(70 / 3)
    assert float(best["final_low"]) == pytest.approx(-22.83, abs=0.01)  # Student's t on 36, 32 and 2
    assert other["final_low"] == other["episodes_to_threshold"] == ""
    assert other["statuses"] == "1 running"


def test_backends_and_features_not_pooled(tmp_path):
    write_run(tmp_path / "a", [1])
    write_run(tmp_path / "b", [1], backend="Unity")
    write_run(tmp_path / "c", [1], features="raw")
    assert len({(row["backend"], row["features"]) for row in table(tmp_path)}) == 3


def test_damaged_runs_are_listed(tmp_path):
    damage = {"summary.json": '{"stat', "config.yaml": "a: [", "scores.csv": "\0\0\n", "meta.json": "[]"}
    for name, text in damage.items():
        write_run(tmp_path / name, [5, 7])
        (tmp_path / name / name).write_text(text)
    write_run(tmp_path / "truncated", [5, 7], seed=9)
    with (tmp_path / "truncated/scores.csv").open("a") as file:
        file.write("3,99,99,99,99,3,3")
    rows = table(tmp_path)
    assert sum(int(row["runs"]) for row in rows) == 5
    assert {row["final_score"] for row in rows} == {"7.0"}
    assert "7.0" in [row["final_score"] for row in rows if "config.yaml" in row["directories"]]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["=1+1", "<img src=x onerror=alert(1)>", "[red]a|b[x](y)", "$\\nope{$", "@\x1b[2J"]
)
def test_names_are_escaped(tmp_path, capsys, name):
    write_run(tmp_path / name, [1, 2], env__name=name)
    write_run(tmp_path / "other", [1, 2], env__name=name, init_from=name)
    assert all(row["task"][0] not in "=+-@" for row in table(tmp_path))
    page, markdown = ((tmp_path / "comparison" / file).read_text() for file in ("report.html", "table.md"))
    shown = name.replace("\x1b", " ")
    assert html.escape(shown) in page
    assert "<img src=x" not in page + markdown
    assert shown in capsys.readouterr().out
    assert len({line.replace("\\|", "").count("|") for line in markdown.splitlines()}) == 1


def test_rows_compared_with_best(tmp_path):
    for seed in range(3):
        write_run(tmp_path / f"a{seed}", [30 + seed], seed=seed, note="base")
        write_run(tmp_path / f"b{seed}", [20 + seed], seed=seed, algo__tau=0.5, note=f"=quick {seed // 2}")
    write_run(tmp_path / "c", [5], algo__tau=0.9)
    write_run(tmp_path / "d", [1], backend="Unity")
    best, second, single, unity = table(tmp_path)
    assert [row["against_best"] for row in (best, second, single, unity)] == [
        "0.0",
        "-10.0",
        "-26.0",
        "",
    ]
    assert [float(second["against_low"]), float(second["against_high"])] == pytest.approx(
        [-12.27, -7.73], 1e-3
    )
    assert single["against_low"] == ""
    assert (best["note"], second["note"]) == ("base", "'=quick 0; =quick 1")


def test_no_runs_fails_without_output(tmp_path):
    with pytest.raises(UserError, match="no runs"):
        compare.main([f"runs={tmp_path}"])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("scores", "final"), [([1, 20, 39], 39), (range(30), 28), (range(500), 494.5)])
def test_final_score_uses_last_tenth(tmp_path, scores, final):
    write_run(tmp_path, scores)
    assert read(tmp_path, "run").final_score == final


def test_milestones_without_summary(tmp_path):
    write_run(tmp_path, [1, 31, 32], env__solve_window=3)
    (tmp_path / "summary.json").unlink()
    record = read(tmp_path, "run")
    assert (record.first_at_threshold.episode, record.solved.episode) == (2, 3)


def test_each_env_gets_own_plot(tmp_path):
    for index, name in enumerate(["机械臂", "爬行者", "Arm 1", "arm/1"]):
        write_run(tmp_path / str(index), [1], env__name=name)
    table(tmp_path)
    assert len({path.name.casefold() for path in tmp_path.glob("comparison/curves-*.png")}) == 4


def test_mean_only_where_seeds_overlap():
    def record(delay):
        return Record("", scores=[Episode(n, 10 * n, 0, 0, 0, n, n + delay) for n in range(1, 9)])

    mean, early, late, _ = get_series([record(0), record(5.5)], "seconds")
    assert mean.x.tolist() == [6.5, 7, 7.5, 8]
    assert (early.x[0], late.x[-1]) == (1, 13.5)
    assert mean.values.tolist() == [[35, 10, 60], [40, 10, 70], [45, 20, 70], [50, 20, 80]]


def test_subsampling_keeps_short_collapse():
    scores = [Episode(n, 0 if 1001 <= n <= 1006 else 30, 0, 30, 0, n, n) for n in range(1, 2001)]
    subsampled = get_series([Record("", scores=scores)])[0].subsample(250)
    assert len(subsampled.x) <= 250
    assert subsampled.values[:, 0].min() == 0
    assert subsampled.x[-1] == 2000
