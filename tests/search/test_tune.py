import shlex

import optuna
import pytest

from sb3_control import configure, tune
from sb3_control.cli.argv import compose
from sb3_control.config.composition import choices
from sb3_control.config.overrides import prepare
from sb3_control.config.tree import flatten
from sb3_control.errors import UserError
from sb3_control.runs.directory import Run
from sb3_control.search.space import parse_space
from tests.helpers import (
    QUIET,
    command,
    timeless,
    tiny,
    train_run,
)


def search(directory, *arguments):
    tune.main(prepare([*tiny(), "episodes=2", "seeds=[1,2]", f"study={directory}", *arguments]))
    return optuna.load_study(study_name="sb3_control", storage=f"sqlite:///{directory}/study.db")


def test_a_study_restarts_and_its_winner_trains_as_it_is(tmp_path):
    search(tmp_path, "trials=2")
    study = search(tmp_path, "trials=2", "sampler=random")
    assert len(study.trials) == 4 and "algo.batch_size" not in study.best_params
    winner = train_run(
        tmp_path / "run", "experiment=winner", "seed=1", "episodes=2", *QUIET, config_dir=tmp_path
    )
    assert timeless(winner) == timeless(Run(tmp_path / f"trial-{study.best_trial.number}/seed-1"))
    assert configure("experiment=winner", config_dir=tmp_path).episodes == configure().episodes
    with pytest.raises(UserError, match="has objective=score"):
        search(tmp_path, "objective=time")


def test_a_diverged_trial_is_recorded_and_the_grid_goes_on(tmp_path):
    grid = ["search=none", "+search.algo.learning_rate=[1e30,1e-3]", "+search.net.norm_layers=[[1],[1,2]]"]
    for _ in range(2):
        study = search(tmp_path, *grid, "sampler=grid", "objective=time", "env.solve_score=0")
    assert (
        sorted(trial.user_attrs.get("status", "complete") for trial in study.trials)
        == ["complete"] * 2 + ["diverged"] * 2
    )
    assert study.best_params["algo.learning_rate"] == 1e-3 and 0 < study.best_value < 1000


def test_a_poor_trial_is_pruned(tmp_path):
    space = ["search=none", "+search.algo.tau=[0.1]", "episodes=6", "seeds=[1]"]
    study = search(tmp_path, *space, "trials=1")
    good = {
        "value": 99.0,
        "intermediate_values": dict.fromkeys(range(7), 99.0),
        "user_attrs": {"settings": {}},
    }
    study.add_trials([optuna.trial.create_trial(**good) for _ in range(5)])
    assert search(tmp_path, *space, "trials=1").trials[-1].state.name == "PRUNED"
    assert Run(tmp_path / "trial-6/seed-1").summary["episodes"] < 6


@pytest.mark.parametrize("algo", choices("algo"))
def test_every_algorithm_has_a_space_of_its_own_options(algo):
    values = compose("tune", [f"algo={algo}"])
    assert set() < set(parse_space(values.pop("search"))) <= set(flatten(values))


OWN_FILES = {
    "algo/mine.yaml": "_target_: tests.plugins.CountingPPO\nn_steps: 8\nbatch_size: 8\nn_epochs: 1",
    "algo/bare.yaml": "_target_: stable_baselines3.A2C",
    "env/swing.yaml": "name: swing\nid: Pendulum-v1\nmax_episode_steps: 10\nkwargs: {g: 3.0}",
}
SEAMS = [
    "env.wrappers=[tests.plugins.Bonus]",
    "net.extractor=tests.plugins.Encoder",
    "callbacks=[tests.plugins.Counter]",
]


@pytest.mark.parametrize("choice", [["algo=mine", "env=swing", *SEAMS], ["algo=bare", "env=swing"]])
def test_the_winner_of_a_users_own_files_trains_by_the_printed_command(tmp_path, capsys, choice):
    for name, text in OWN_FILES.items():
        (tmp_path / "conf" / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / "conf" / name).write_text(text)
    study, space = tmp_path / "my study", ["search=none", "+search.algo.gamma=[0.5,0.6]"]
    budget = ["episodes=3", "trials=2", "seeds=[1]", f"study={study}"]
    command("--config-dir", tmp_path / "conf", *choice, *space, *budget, module="sb3_control.tune")
    printed = shlex.split(capsys.readouterr().out.partition("python -m sb3_control ")[2])
    command(*printed, "seed=1", "episodes=3", *QUIET, f"hydra.run.dir={tmp_path / 'run'}")
    winner = Run(tmp_path / "run")
    assert timeless(winner) in [timeless(Run(path)) for path in study.glob("trial-*/seed-1")]
    assert len(winner.config()["callbacks"]) == ("algo=mine" in choice)


def test_a_study_is_named_after_its_gymnasium_task(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small = ["algo=a2c", "env.max_episode_steps=5", "episodes=1", "trials=1", "seeds=[1]"]
    for task in ("Pendulum-v1", "MountainCarContinuous-v0"):
        command(f"env={task}", *small, module="sb3_control.tune")
        assert Run(f"outputs/tune_{task}_a2c/trial-0/seed-1").summary["env"] == task
