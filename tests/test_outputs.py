"""Commands overwrite only outputs that we wrote and nobody has edited."""

import shutil

import pytest

from sb3_control import fit
from sb3_control.errors import UserError
from tests.helpers import command, contents, tiny
from tests.report.helpers import table, write_run

WRITERS = {
    "policy.onnx": ("sb3_control.export", "out"),
    "policy.zip": ("sb3_control.export", "out"),
    "report.json": ("sb3_control.enjoy", "report"),
    "clip.gif": ("sb3_control.enjoy", "video"),
}


def write(run, path, checkpoint="best"):
    module, option = WRITERS.get(path.name, WRITERS["report.json"])
    more = ["episodes=1", "render=false", f"seed={len(checkpoint)}"] * (module == "sb3_control.enjoy")
    command(f"run_dir={run}", f"{option}={path}", f"checkpoint={checkpoint}", *more, module=module)


def visible_files(folder):
    return sorted(path.name for path in folder.glob("[!.]*"))


@pytest.mark.slow
@pytest.mark.parametrize("name", WRITERS)
def test_only_unedited_outputs_are_replaced(trained, tmp_path, name):
    run, path = trained().path, tmp_path / name
    path.write_text("mine")
    with pytest.raises(UserError, match="did not write it"):
        write(run, path)
    assert contents(tmp_path) == {path: b"mine"}
    path.unlink()
    write(run, path)
    write(run, path, "last")
    assert visible_files(tmp_path) == [name]
    path.write_bytes(edited := path.read_bytes() + b"\n")
    write(run, path)
    assert path.with_stem(f"{path.stem}.kept").read_bytes() == edited != path.read_bytes()


def test_copied_export_is_backed_up(trained, tmp_path):
    write(trained().path, tmp_path / "first/policy.onnx")
    shutil.copy(tmp_path / "first/policy.onnx", tmp_path)
    write(trained("ppo").path, tmp_path / "policy.onnx")
    assert (tmp_path / "policy.kept.onnx").read_bytes() == (tmp_path / "first/policy.onnx").read_bytes()


@pytest.mark.parametrize("name", ["checkpoints/last.pt", "info.jsonl", "summary.json", "curve.png"])
def test_report_cannot_overwrite_run_files(trained, tmp_path, name):
    run = shutil.copytree(trained().path, tmp_path / "run", ignore=shutil.ignore_patterns("wandb"))
    before = contents(run)
    with pytest.raises(UserError, match="belongs to a run"):
        write(run, run / name)
    assert contents(run) == before


@pytest.mark.slow
def test_edited_report_survives_comparisons(tmp_path):
    report = tmp_path / "comparison/report.md"
    for seed in range(4):
        write_run(tmp_path / f"run{seed}", [1, seed], seed=seed)
        table(tmp_path)
        if seed < 2:
            report.write_text(f"My title {seed}\n" if seed else report.read_text() + "My conclusion\n")
    kept = sorted(path.read_text().splitlines()[-1] for path in report.parent.glob("*.kept*"))
    assert kept == ["My conclusion", "My title 1"]
    assert "on 4 seeds" in report.read_text()


@pytest.mark.slow
def test_edited_winner_survives_more_trials(tmp_path):
    settings = [*tiny("a2c"), "episodes=1", "seeds=[1]", "trials=1", f"study={tmp_path}"]
    command(*settings, module="sb3_control.tune")
    with (tmp_path / "experiment/winner.yaml").open("a") as file:
        file.write("note: mine\n")
    command(*settings, "fresh_seeds=1", module="sb3_control.tune")
    assert "note: mine" in (tmp_path / "experiment/winner.kept.yaml").read_text()
    assert [path.name for path in tmp_path.rglob("*.kept*")] == ["winner.kept.yaml"]


def test_resume_backs_up_edited_files(tmp_path, real_curve):
    settings = [*tiny("a2c"), "env.curriculum=[{goal_size:9}]", "episodes=1"]
    with real_curve():
        fit(*settings, run_dir=tmp_path)
        fit(f"resume={tmp_path}", "episodes=2")
        (tmp_path / "curve.png").write_bytes(b"annotated")
        with (tmp_path / "info.jsonl").open("a") as file:
            file.write("my remark\n")
        fit(f"resume={tmp_path}", "episodes=3")
    assert [path.read_bytes() for path in tmp_path.glob("curve.kept*")] == [b"annotated"]
    assert "my remark" in (tmp_path / "checkpoints/superseded/info.jsonl").read_text()
