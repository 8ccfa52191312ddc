"""Reading of files that other programs saved again, and of files over the limits."""

import os
import pickle
import zipfile

import pytest
import torch

from sb3_control.config.yaml_file import read_yaml, to_yaml
from sb3_control.errors import UserError
from sb3_control.report.reading import read
from sb3_control.runs.directory import Run
from sb3_control.runs.storage import load_state
from sb3_control.scoring.episodes import Episode
from tests.helpers import posix
from tests.report.test_compare import table, write_run

ROWS = [Episode(n, n * 1.5, 0.25, 40.0, n * 0.75, n * 20020, n * 10.125) for n in (1, 2, 3)]
HEAD, *LINES = [",".join(map(str, row)) for row in (Episode._fields, *ROWS)]
CLEAN = "\n".join([HEAD, *LINES, ""])
BOMB = "a0: &a0 [x,x,x,x,x,x,x,x,x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 10))


def read_scores(folder, text):
    (folder / "scores.csv").write_bytes(text.encode())
    return Run(folder).scores()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.strip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n2", "\n,,,,,,\n\n2"),
        "\n".join([HEAD, *reversed(LINES)]),
        "".join(f"{n},{line},note\n" for n, line in enumerate([HEAD.title(), *LINES])),
        "".join('"' + '","'.join(line.split(",")[::-1]) + '"\n' for line in [HEAD, *LINES]),
        CLEAN.replace("20020", "20020.0"),
        *(
            CLEAN + truncated
            for truncated in ("4,6", "4,6.0,0.25,40.0,3.0,80080,", "4,6.0,0.25,40.0,3.0,80080,4", "\0\0")
        ),
    ],
)
def test_score_file_dialects(tmp_path, text):
    assert read_scores(tmp_path, text) == ROWS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("20020", '"20,020"'), "line 2 has '20,020' for env_steps"),
        (CLEAN.replace("20020", "20,020"), "line 2 has 8 cells"),
        (CLEAN.replace("20020", "20.020"), "'20.020'"),
        (CLEAN.replace("60060", '"60,060"').strip(), "'60,060'"),
        (CLEAN.replace(",", ";").replace(".", ","), "'1,5' for score"),
        (CLEAN.replace("4.5", "nan"), "'nan'"),
        ("My run\n" + CLEAN, "first line"),
        (CLEAN.replace("window_mean", "mean"), "column window_mean"),
        (CLEAN.replace(LINES[1] + "\n", ""), "lacks episode 2"),
        (CLEAN + LINES[2] + "\n", "repeats episode 3"),
    ],
)
def test_ambiguous_scores_name_the_cause(tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        read_scores(tmp_path, text)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("config.yaml", "a: &a [*a]", "refers to itself"),
        ("config.yaml", BOMB, "50,000 values"),
        ("config.yaml", "a: " + "[" * 100_000, "nest"),
        (
            "config.yaml",
            "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99)),
            "32 levels",
        ),
        ("config.yaml", "a: !!timestamp 2024-02-30", "timestamp"),
        ("config.yaml", "a: !!int x", "invalid literal"),
        ("config.yaml", 4 * 2**30, "1 MB"),
        ("summary.json", "[" * 100_000, "32 levels"),
        ("summary.json", '{"a":' * 99 + "1" + "}" * 99, "32 levels"),
        ("summary.json", '{"episodes": "many"}', "'many' for episodes"),
        ("meta.json", 4 * 2**30, "1 MB"),
        ("scores.csv", 4 * 2**30, "256 MB"),
        ("scores.csv", HEAD + "\n", "only 0 of 2 episodes"),
    ],
    ids=lambda value: str(value)[:14],
)
def test_run_over_limits_is_unreadable(tmp_path, name, content, cause):
    write_run(tmp_path, [1, 2])
    if isinstance(content, int):
        os.truncate(tmp_path / name, content)
    else:
        (tmp_path / name).write_text(content)
    record = read(tmp_path, "run")
    assert record.status == "unreadable"
    assert cause in record.note


@posix
def test_comparison_survives_malformed_runs(tmp_path, monkeypatch, capsys):
    for name in ("good", "pipe", "shut", "odd"):
        write_run(tmp_path / name, [1, 2], seed=len(name))
    (tmp_path / "pipe/scores.csv").unlink()
    os.mkfifo(tmp_path / "pipe/scores.csv")
    (tmp_path / "odd/config.yaml").write_text(
        "note: 2024-02-30\n1: [{2: 3}]\nenv: {solve_score: .inf, name: [a]}"
    )
    scan = os.scandir

    def denying_scandir(path):  # the tests may run as root, which ignores file modes
        if str(path).endswith("shut"):
            raise PermissionError(13, "Permission denied", path)
        return scan(path)

    monkeypatch.setattr(os, "scandir", denying_scandir)
    assert sum(int(row["runs"]) for row in table(tmp_path)) == 4
    assert "pipe/scores.csv is not an ordinary file" in capsys.readouterr().out


def test_yaml_round_trip(tmp_path):
    values = {
        "text": ["1e-3", "010", "12:30", "2024-02-03", "no", "é"],
        "numbers": [1e-5, 10, -1.0, float("inf")],
    }
    (tmp_path / "a.yaml").write_text(to_yaml(values), encoding="utf-8")
    assert repr(read_yaml(tmp_path / "a.yaml")) == repr(values)


def test_state_file_expansion_is_bounded(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.pt", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("data", bytes(101 * 2**20))
    with pytest.raises(UserError, match="would unpack"):
        load_state(tmp_path / "a.pt")
    nest = []
    for _ in range(60):
        nest = [nest, nest]
    torch.save({"nest": nest}, tmp_path / "b.pt")
    assert len(pickle.dumps(load_state(tmp_path / "b.pt"))) < 1000
