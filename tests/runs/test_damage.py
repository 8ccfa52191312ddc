"""Commands on a damaged run directory preserve the remaining files."""

import random
import shutil

import pytest

from sb3_control import fit, open_run
from sb3_control.errors import UserError
from sb3_control.runs.storage import load_state
from tests.helpers import command, contents, timeless, tiny, train_run

SETTINGS = [*tiny(), "checkpoint.steps=100"]
USER_FILES = [
    *("notes.txt", ".partial-notes", "checkpoints/step-notes/a.txt", "checkpoints/damaged/state.pt"),
    *("checkpoints/step-000000000102/plot.png", "checkpoints/step-000000000180 copy/state.pt"),
    "checkpoints/step-000000000240/a.txt",
]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return train_run(tmp_path_factory.mktemp("original"), *SETTINGS, "episodes=3")


@pytest.fixture(scope="module")
def longer(tmp_path_factory):
    return train_run(tmp_path_factory.mktemp("longer"), *SETTINGS, "episodes=4")


@pytest.fixture
def run(original, tmp_path):
    return open_run(shutil.copytree(original.path, tmp_path / "run"))


def damage(path, rng):
    probability = rng.choice([0.15, 0.4, 0.7])
    for file, data in sorted(contents(path).items()):
        if rng.random() < probability * (0.4 if file.name == "config.yaml" else 1):
            file.unlink()
            if rng.random() < 0.5:
                file.write_bytes(data[: rng.randrange(len(data) + 1)])
    for name in rng.sample(USER_FILES, 3):
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_text(f"mine: {name}")


def intact_policies(path):
    """Return the name and env steps of each intact policy anywhere in the run."""
    found = set()
    for file in [*path.rglob("best.pt*"), *path.rglob("last.pt*")]:
        try:
            found.add((file.name[:4], load_state(file)["env_steps"]))
        except UserError:
            continue
    return found


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_random_damage_loses_no_data(run, longer, tmp_path, seed):
    damage(run.path, random.Random(seed))
    before, policies, errors = contents(run.path), intact_policies(run.path), {}
    commands = {
        "enjoy": [f"run_dir={run.path}", "episodes=1", "render=false"],
        "export": [f"run_dir={run.path}", f"out={tmp_path / 'policy.zip'}"],
        "new": [*SETTINGS, "episodes=1", f"hydra.run.dir={run.path}"],
        "warm": [*SETTINGS, f"init_from={run.path}", "max_env_steps=1", f"hydra.run.dir={tmp_path / 'warm'}"],
        "compare": [f"runs={run.path}", f"out={tmp_path / 'table'}"],
        "resume": [f"resume={run.path}", "episodes=4"],
    }
    for name in [*list(commands)[seed % 2 : -1 : 2], "resume"]:
        assert contents(run.path) == before
        try:
            command(
                *commands[name], module=f"sb3_control.{'__main__' if name in 'new warm resume' else name}"
            )
        except UserError as error:
            errors[name] = str(error)
    after = contents(run.path)
    assert not any("\n" in message for message in errors.values())
    assert {data for data in before.values() if data.startswith(b"mine")} <= set(after.values())
    if "resume" in errors:
        assert all(after[file] == data for file, data in before.items() if file.name != "train.log")
        return
    assert timeless(run)[:1] == timeless(longer)[:1]
    assert len(run.scores()) == 4
    scores = before.get(run.path / "scores.csv", b"")
    assert any(data.startswith(scores) for data in after.values())
    for which, steps in policies:  # backed up, or replaced by further training
        assert (which, steps) in intact_policies(run.path) or run.policy(which)["env_steps"] > steps


def test_downloaded_model_is_not_overwritten(run, tmp_path):
    for file in set(contents(run.path)) - set(run.best_model_files()):
        file.unlink()
    before = contents(run.path)
    with pytest.raises(UserError, match="init_from"):
        fit(f"resume={run.path}", "episodes=9")
    assert contents(run.path) == before


def test_missing_summary_is_rebuilt(run, original):
    (run.path / "summary.json").unlink()
    rebuilt = fit(f"resume={run.path}").summary
    assert rebuilt | {"wall_seconds": 0} == original.summary | {"wall_seconds": 0}


def test_resume_backs_up_superseded_files(run, longer):
    shutil.rmtree(run.checkpoints()[0])
    (run.path / "config.yaml").write_text("# my notes\n" + (run.path / "config.yaml").read_text())
    before = {file.name: data for file, data in contents(run.path).items()}
    assert timeless(fit(f"resume={run.path}", "episodes=4")) == timeless(longer)
    kept = {file.name: data for file, data in contents(run.path / "checkpoints/superseded").items()}
    assert {"scores.csv", "last.pt", "config.yaml"} <= set(kept)
    assert kept.items() <= before.items()


@pytest.mark.parametrize(("end", "message"), [("\nnet:", "incomplete"), ("\n  clip", "incomplete")])
def test_truncated_config_is_rejected(run, end, message):
    path = run.path / "config.yaml"
    path.write_text(path.read_text().partition(end)[0])
    with pytest.raises(UserError, match=message):
        fit(f"resume={run.path}", "episodes=4")


@pytest.mark.parametrize("name", ["curve.png", "config.yaml", "train.log"])
def test_new_run_preserves_user_files(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(UserError, match=name):
        train_run(tmp_path, *tiny())
    assert contents(tmp_path) == {tmp_path / name: b"mine"}


def test_outputs_preserve_existing_files(run, tmp_path):
    with pytest.raises(UserError, match="belongs to a run"):
        command(f"run_dir={run.path}", f"report={run.path / 'summary.json'}", module="sb3_control.enjoy")
    (tmp_path / "report.html").write_text("my thesis")
    with pytest.raises(UserError, match="did not write it"):
        command(f"runs={run.path}", f"out={tmp_path}", module="sb3_control.compare")


def test_resume_from_config_only(run, original):
    for file in contents(run.path):
        if file.name != "config.yaml":
            file.unlink()
    assert timeless(fit(f"resume={run.path}")) == timeless(original)
