import csv
import random
import shutil

import optuna
import pytest

from sb3_control import configure, tune, tune_settings
from sb3_control.cli.entry import compose_command
from sb3_control.config.compose import list_choices
from sb3_control.config.fields import flatten
from sb3_control.config.overrides import rewrite
from sb3_control.errors import Interrupted, UserError
from sb3_control.runs.directory import Run
from sb3_control.search import results, study
from sb3_control.search.space import Range, check_terms, parse_space
from sb3_control.wrappers import ReacherScene
from tests.helpers import QUIET, ROOT, command, follow, posix, timeless, tiny, train_run

BRIEF = ["episodes=2", "seeds=[1]", "fresh_seeds=1"]
GAMMAS = ["search=none", "+search.algo.gamma=[0.5,0.6,0.7]", "sampler=grid"]


def search(directory, *arguments):
    tune.main(rewrite([*tiny(), *BRIEF, f"study={directory}", *arguments]))
    return optuna.load_study(study_name="sb3_control", storage=f"sqlite:///{directory}/study.db")


@pytest.fixture
def mock_training(monkeypatch):
    """Return a function that replaces training with ``value(gamma, seed)`` and returns the list of calls."""

    def install(value):
        calls = []

        def measure_run(config, *_):
            calls.append((config.algo.gamma, config.seed))
            return value(*calls[-1])

        monkeypatch.setattr(study, "measure_run", measure_run)
        monkeypatch.setattr(study, "dry_run", lambda _: (3, ReacherScene(1).agent_spec))
        monkeypatch.setattr(results, "_save_plot", lambda *_: None)
        return calls

    return install


@pytest.mark.parametrize("env", ["env=reacher20", "env=Pendulum-v1"])
def test_search_starts_from_recipe(env):
    overrides = rewrite(["algo=sac", env])
    search, training = (compose_command(name, overrides) for name in ("tune", "config"))
    assert (search["recipe"], search["algo"]) == (training["recipe"], training["algo"])
    assert search["recipe"] != "defaults"


def winning_gamma(directory):
    return configure("experiment=winner", config_dir=directory).algo.gamma


@pytest.mark.slow
def test_study_resumes_and_writes_results(tmp_path, capsys):
    search(tmp_path, "trials=1", "seeds=[1,2]")
    found = search(tmp_path, "trials=2", "seeds=[1,2]", "finalists=1")
    assert len(found.trials) == 3
    assert "algo.batch_size" not in found.trials[1].params
    plain = train_run(tmp_path / "run", *tiny(), "seed=2", "episodes=2")
    assert timeless(plain) == timeless(Run(tmp_path / "trial-0/seed-2"))
    assert configure("experiment=winner", config_dir=tmp_path).episodes == configure().episodes
    rows = list(csv.DictReader((tmp_path / "trials.csv").read_text().splitlines()))
    assert [float(row["value"]) for row in rows] == pytest.approx(
        sorted((t.value for t in found.trials), reverse=True)
    )
    assert {path.name for path in tmp_path.glob("*.png")} == {"history.png", "importance.png"}
    assert "0 (start)" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("value", "winner"),
    [
        (lambda gamma, seed: gamma, None),
        (lambda gamma, seed: -gamma if seed == 1 else gamma, None),  # lucky in the search only
        (lambda gamma, seed: -gamma if seed != 1003 else gamma, None),
        (lambda gamma, seed: -gamma if seed == 1 else -abs(gamma - 0.6), 0.6),
    ],
)
def test_winner_needs_fresh_seeds(tmp_path, mock_training, capsys, value, winner):
    calls = mock_training(value)
    search(tmp_path, *GAMMAS, "fresh_seeds=5", "finalists=3")
    output = capsys.readouterr().out
    assert winning_gamma(tmp_path) == (winner or configure().algo.gamma)
    assert ("Winner" in output, "The defaults stand" in output) == (bool(winner), not winner)
    search(tmp_path, *GAMMAS, "fresh_seeds=5")
    assert len(calls) == len(set(calls))


def test_time_objective_is_minimized(tmp_path, mock_training):
    mock_training(lambda gamma, _: gamma)
    search(tmp_path, *GAMMAS, "objective=time")
    assert winning_gamma(tmp_path) == 0.5


@pytest.mark.slow
@pytest.mark.parametrize("interrupt_at", [1, 4])
def test_interrupted_grid_point_is_repeated(tmp_path, mock_training, interrupt_at):
    def value(*_):
        if len(calls) == interrupt_at:
            raise Interrupted
        return 0.0

    calls = mock_training(value)
    with pytest.raises(Interrupted):
        search(tmp_path, *GAMMAS)
    done = [t.user_attrs["settings"]["algo.gamma"] for t in search(tmp_path, *GAMMAS).trials if t.value == 0]
    assert sorted(done) == [0.5, 0.6, 0.7, configure().algo.gamma]


@pytest.mark.slow
def test_study_rejects_incomparable_changes(tmp_path, mock_training):
    mock_training(lambda *_: 0.0)
    search(tmp_path, *GAMMAS, "trials=1")
    changes = ["max_env_steps=20", "objective=time", "stop_on_solve=true", "+algo.policy_kwargs.squash=true"]
    for change in (*changes, "callbacks=[tests.plugins.Counter]", "seeds=[2]", "+search.algo.tau=[0.1]"):
        with pytest.raises(UserError, match=f"has {change.lstrip('+').partition('=')[0]}="):
            search(tmp_path, *GAMMAS, change)
    assert len(search(tmp_path, *GAMMAS, "trials=1", "threads=2").trials) == 2


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ("replay.alpha=[0.1,0.9]", "no effect without replay.prioritized"),
        ("checkpoint.keep=[1,9]", "cannot be compared"),
        ("env.solve_window=[1,9]", "cannot be compared"),
        ("algo.n_steps={low:1.2,high:1.8,integer:true}", "no whole number"),
    ],
)
def test_invalid_space_is_rejected(tmp_path, space, message):
    with pytest.raises(UserError, match=message):
        search(tmp_path, "search=none", "replay.prioritized=false", f"+search.{space}")


def test_builtin_space_drops_inactive_options(tmp_path, mock_training):
    mock_training(lambda *_: 0.0)
    switch = ["+search.replay.prioritized=[true,false]", "+search.replay.alpha=[0.1,0.9]"]
    sampled = search(tmp_path, "noise.kind=none", *switch, "trials=2").trials[1].params
    assert "replay.alpha" in sampled
    assert "noise.sigma" not in sampled


def test_rounding_keeps_range_and_resolution():
    rng = random.Random(0)
    for low, high in [(0.99991, 0.99999), (1.23456e-5, 1.23466e-5), (-3.00001, -3.0), (0.0, 1.0)]:
        values = {Range(low=low, high=high).round_value(rng.uniform(low, high)) for _ in range(50)}
        assert len(values) > 40
        assert low <= min(values)
        assert max(values) <= high


def test_grid_continues_after_divergence(tmp_path):
    grid = ["search=none", "+search.algo.learning_rate=[1e30,1e-3]", "+search.net.critic_arch=[[4]]"]
    settings = [argument for argument in tiny() if "critic_arch" not in argument]
    command(
        *settings,
        *grid,
        "sampler=grid",
        "objective=time",
        "env.solve_score=0",
        *BRIEF,
        f"study={tmp_path}",
        module="sb3_control.tune",
    )
    rows = list(csv.DictReader((tmp_path / "trials.csv").read_text().splitlines()))
    assert [row["note"] for row in rows] == ["", "", "diverged"]
    assert 0 < float(rows[0]["value"]) < 1000


@pytest.mark.slow
def test_poor_trial_is_pruned(tmp_path):
    space = ["search=none", "+search.algo.tau=[0.1]", "episodes=6", "seeds=[1]"]
    found = search(tmp_path, *space, "trials=1")
    good = {
        "value": 99.0,
        "intermediate_values": dict.fromkeys(range(7), 99.0),
        "user_attrs": {"settings": {}, "start": True},
    }
    found.add_trials([optuna.trial.create_trial(**good) for _ in range(5)])
    assert search(tmp_path, *space, "trials=1").trials[-1].state.name == "PRUNED"
    assert Run(tmp_path / "trial-6/seed-1").summary["episodes"] < 6


@pytest.mark.parametrize("algo", list_choices("algo"))
def test_every_algorithm_has_valid_space(algo):
    values = compose_command("tune", [f"algo={algo}"])
    assert set() < set(parse_space(values.pop("search"))) <= set(flatten(values))


USER_FILES = {
    "algo/mine.yaml": "_target_: tests.plugins.CountingPPO\nn_steps: 8\nbatch_size: 8\nn_epochs: 1",
    "algo/bare.yaml": "_target_: stable_baselines3.A2C",
    "env/swing.yaml": "name: swing\nid: Pendulum-v1\nmax_episode_steps: 10\nkwargs: {g: 3.0}",
}
PLUGINS = [
    "env.wrappers=[tests.plugins.Bonus]",
    "net.extractor=tests.plugins.Encoder",
    "callbacks=[tests.plugins.Counter]",
]


@pytest.mark.slow
@posix
@pytest.mark.parametrize("choice", [["algo=mine", "env=swing", *PLUGINS], ["algo=bare", "env=swing"]])
def test_winner_trains_with_user_files(tmp_path, capsys, choice):
    for name, text in USER_FILES.items():
        (tmp_path / "conf" / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / "conf" / name).write_text(text)
    study, space = tmp_path / "my study", ["search=none", "+search.algo.gamma=[0.5,0.6]"]
    budget = ["episodes=3", "trials=2", "seeds=[1]", "fresh_seeds=1", f"study={study}"]
    command("--config-dir", tmp_path / "conf", *choice, *space, *budget, module="sb3_control.tune")
    output = capsys.readouterr().out
    follow(
        output,
        "Train it: " if "Winner" in output else "Train them: ",
        "seed=1",
        "episodes=3",
        *QUIET,
        f"hydra.run.dir={tmp_path / 'run'}",
    )
    winner = Run(tmp_path / "run")
    assert timeless(winner) in [timeless(Run(path)) for path in study.glob("trial-*/seed-1")]
    assert len(winner.config()["callbacks"]) == ("algo=mine" in choice)


def test_study_is_named_after_env(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small = ["algo=a2c", "env.max_episode_steps=5", "episodes=1", "trials=1", "seeds=[1]"]
    for env_id in ("Pendulum-v1", "MountainCarContinuous-v0"):
        command(f"env={env_id}", *small, module="sb3_control.tune")
        assert Run(f"outputs/tune_{env_id}_a2c/trial-0/seed-1").summary["env"] == env_id


def test_old_study_keeps_its_budget(tmp_path):
    shutil.copytree(ROOT / "tests/fixtures/run_format_1", tmp_path / "trial-0/seed-1")
    now = {"objective": "score", "callbacks": [], "env.wrappers": [], "max_env_steps": None}
    check_terms({"objective": "score"}, now, tmp_path)
    with pytest.raises(UserError, match="has max_env_steps=None"):
        check_terms({"objective": "score"}, now | {"max_env_steps": 20}, tmp_path)


def tune_cart_pole(study, *more):
    settings = ["algo=ppo", "env=CartPole-v1", "algo.n_steps=16", "episodes=1", "seeds=[1]", *QUIET]
    return tune_settings(*settings, "fresh_seeds=1", "trials=1", f"study={study}", *more)


@pytest.mark.slow
def test_search_leaves_out_log_std(tmp_path, capsys):
    assert "algo.policy_kwargs.log_std_init" not in tune_cart_pole(tmp_path).trials[0]
    assert "log_std_init is not searched" in capsys.readouterr().out


@pytest.mark.slow
def test_study_needs_trust_for_code(tmp_path):
    tune_cart_pole(tmp_path)
    stored = optuna.load_study(study_name="sb3_control", storage=f"sqlite:///{tmp_path}/study.db")
    attributes = {"settings": {"callbacks": ["absent.Callback"]}}
    stored.add_trial(optuna.trial.create_trial(value=1e9, user_attrs=attributes))
    with pytest.raises(UserError, match=r"absent\.Callback.*trust=true"):
        tune_cart_pole(tmp_path)
