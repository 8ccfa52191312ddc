"""Tests that an interruption at any moment loses nothing, and that a failed resume changes no file."""

import contextlib
import itertools
import signal
from pathlib import Path

import numpy as np
import pytest

from sb3_control import Diverged, Interrupted, UserError, learn, load_policy, open_run
from sb3_control.agents import mlagents
from sb3_control.runs.writer import RunWriter
from sb3_control.wrappers import SceneVecEnv
from tests.helpers import command, contents, follow, posix, printed, words
from tests.players import make_player
from tests.trainer_file.helpers import for_all, trainer

pytestmark = [pytest.mark.slow, posix]
MOMENTS = {
    "step": (SceneVecEnv, "step_wait"),
    "update": (mlagents.PPO, "train"),
    "save": (RunWriter, "save_policy"),
}


@contextlib.contextmanager
def raise_signal_at(monkeypatch, moment, count, signum=signal.SIGINT):
    """Raise a signal at call number ``count`` of a method. Yield the number of transitions per env."""
    real, calls, taken = getattr(*MOMENTS[moment]), itertools.count(1), {}

    def signaling(*args):
        if next(calls) == count:
            signal.raise_signal(signum)
        return real(*args)

    with monkeypatch.context() as patch, contextlib.suppress(Interrupted):
        patch.setattr(*MOMENTS[moment], signaling)
        step_wait = SceneVecEnv.step_wait

        def counting(env):
            result = step_wait(env)
            taken[env] = taken.get(env, 0) + env.last_step.transitions
            return result

        patch.setattr(SceneVecEnv, "step_wait", counting)
        yield taken


def behavior_runs(path):
    run = open_run(path)
    return [open_run(part) for part in run.behaviors().values()] or [run]


def assert_models_are_current(path):
    for part in behavior_runs(path):
        policy, model = (
            load_policy(part, checkpoint="last"),
            load_policy(path / f"{part.meta['behavior']}.onnx"),
        )
        obs = np.random.default_rng(0).normal(size=(50, policy.observation_size))
        np.testing.assert_allclose(model(obs), policy(obs), atol=1e-5)
        assert (
            path / part.meta["behavior"] / f"{part.meta['behavior']}-{part.policy('last')['env_steps']}.onnx"
        ).exists()


@pytest.mark.parametrize("seed", range(10))
def test_stop_at_any_moment(run_learn, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    game, areas = [("hybrid", 1), ("apart", 2), ("several", 4), ("memory", 5), ("several", 8)][seed % 5]
    moment = rng.choice(list(MOMENTS))
    count = rng.integers(1, 80 if moment == "step" else 3)
    signum = rng.choice([signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
    settings = for_all(700, 64 if moment == "update" else int(rng.choice([64, 10240])))
    with raise_signal_at(monkeypatch, moment, count, signum) as taken:
        run_learn(game, settings, areas=areas)
    path = Path("results/run")
    assert open_run(path).summary["status"] == "interrupted"
    saved = sorted(part.policy("last")["env_steps"] for part in behavior_runs(path))
    assert [steps for steps in saved if steps] == sorted(filter(None, taken.values()))
    assert sum(saved) < 600
    assert_models_are_current(path)
    scores = {part.path: part.scores() for part in behavior_runs(path)}

    with raise_signal_at(monkeypatch, "step", 0) as taken:
        run_learn(game, settings, "--resume", areas=areas)
    assert sum(taken.values()) + sum(saved) == open_run(path).summary["env_steps"]
    for part in behavior_runs(path):
        before = scores.get(part.path, [])
        assert 700 <= part.summary["env_steps"] <= 700 + areas
        assert part.scores()[: len(before)] == before
    assert_models_are_current(path)


def test_rollout_fills_across_resumes(run_learn):
    for steps, flags in ((200, []), (400, ["--resume"]), (600, ["--resume"])):
        run = open_run(run_learn("hybrid", for_all(steps, 500), *flags, areas=2))
        assert (run.summary["env_steps"], run.summary["updates"]) == (steps, 3 * (steps > 500))


@pytest.mark.parametrize(
    ("game", "flags", "changes", "message"),
    [
        ("several", [], {"network_settings": {"hidden_units": 9}}, "cannot go on"),
        ("several", [], {"quirks": {"fault": "exit"}}, "before it connected"),
        ("hybrid", [], {"quirks": {"names": {"Archer?team=0": "Walker?team=0"}}}, "not fit"),
        (
            "duel",
            [],
            {"quirks": {"names": {"Kicker?team=0": "Archer", "Keeper?team=1": "Walker"}}},
            "not fit",
        ),
    ],
)
def test_failed_resume_changes_nothing(run_learn, game, flags, changes, message):
    path = run_learn("several", for_all(100), areas=4)
    before, changes = contents(path), dict(changes)
    quirks = changes.pop("quirks", {})
    with pytest.raises(UserError, match=message) as error:
        run_learn(game, for_all(200, **changes), "--resume", *flags, areas=4, **quirks)
    assert contents(path) == before
    if "Its log: " in str(error.value):
        assert "stand-in" in Path(str(error.value).partition("Its log: ")[2].rstrip(".")).read_text()
    assert open_run(run_learn("several", for_all(200), "--resume", areas=4)).summary["env_steps"] >= 400


def test_resume_with_finished_behavior(run_learn, monkeypatch):
    settings = {"behaviors": {"Archer": trainer(50), "Walker": trainer(400)}}
    with raise_signal_at(monkeypatch, "step", 120):
        run_learn("several", settings, areas=4)
    assert [part.summary["status"] for part in behavior_runs("results/run")] == ["finished", "interrupted"]
    path = run_learn("several", settings, "--resume", areas=4)
    assert behavior_runs(path)[1].summary["env_steps"] >= 400
    assert_models_are_current(path)


@pytest.mark.parametrize("finished", ["Kicker", "Keeper"])
def test_finished_team_stays_an_opponent(run_learn, finished):
    def settings(steps):
        self_play = {"self_play": {"save_steps": 50, "team_change": 100, "swap_steps": 20}}
        return {
            "behaviors": {
                name: trainer(150 if name == finished else steps, **self_play)
                for name in ("Kicker", "Keeper")
            }
        }

    run_learn("duel", settings(150), areas=4)
    path = run_learn("duel", settings(600), "--resume", areas=4)
    (other,) = (part for part in behavior_runs(path) if part.meta["behavior"] != finished)
    assert other.summary["env_steps"] >= 600
    assert len({row["selfplay/elo"] for row in other.info()[-20:]}) > 5


@pytest.mark.parametrize("game", ["hybrid", "several"])
def test_printed_command_resumes(run_learn, tmp_path, game):
    with pytest.raises(UserError, match="Gave up") as error:
        run_learn(
            game,
            for_all(400),
            "--max-lifetime-restarts=0",
            areas=4,
            fault="exit",
            fault_at=40,
        )
    make_player(tmp_path, "academy", game=game, areas=4)
    assert "sb3_control.learn" in str(error.value)
    follow(str(error.value), "Continue: ")
    assert all(part.summary["env_steps"] >= 400 for part in behavior_runs("results/run"))
    assert_models_are_current(Path("results/run"))


def test_train_command_updates_model(run_learn):
    path = run_learn("hybrid", for_all(100), areas=2)
    command(f"resume={path}", "trust=true", "max_env_steps=300")
    assert open_run(path).policy("last")["env_steps"] == 300
    assert_models_are_current(path)


def test_configuration_serves_a_new_run(run_learn):
    run_learn("hybrid", for_all(50), areas=2)
    path = run_learn("hybrid", for_all(100), "--resume", areas=2)
    learn.main([str(path / "configuration.yaml"), "--run-id=again"])
    assert open_run("results/again").config() == open_run(path).config()


@pytest.mark.parametrize("run_id", ["../x", "a/../../x", ".", "/x"])
def test_run_id_stays_within_results(run_learn, run_id):
    with pytest.raises(UserError, match="leads out of results"):
        run_learn("hybrid", for_all(50), f"--run-id={run_id}")


def test_nan_observations_leave_a_trained_model(run_learn, capsys):
    with pytest.raises(UserError, match="non-finite"):
        run_learn("hybrid", for_all(10**6), areas=2, nan_from=350)
    steps = open_run("results/run").policy("last")["env_steps"]
    assert steps > 400
    assert f"the policy of step {steps}." in capsys.readouterr().out
    assert_models_are_current(Path("results/run"))


def test_divergence_leaves_a_trained_model(run_learn, monkeypatch, capsys):
    real = mlagents.PPO.train

    def diverging(model):
        real(model)
        if model.num_timesteps > 300:
            model.policy.action_net.weight.data[:] = np.nan

    monkeypatch.setattr(mlagents.PPO, "train", diverging)
    with pytest.raises(Diverged):
        run_learn("hybrid", for_all(10**6), areas=2)
    assert "the policy of step 320." in capsys.readouterr().out
    assert_models_are_current(Path("results/run"))


def test_commands_accept_results_folder(run_learn, capsys):
    path = run_learn("several", for_all(100), areas=4)
    env_options = ["env.executable=Player.x86_64", "trust=true"]
    command(f"init_from={path}", *env_options, "max_env_steps=10", "hydra.run.dir=warm")
    assert [part.config()["algo"]["policy_kwargs"]["net_arch"] for part in behavior_runs("warm")] == [
        [8, 8]
    ] * 2
    command(f"resume={path}", *env_options, "+behaviors.Archer.max_env_steps=200", "max_env_steps=200")
    assert_models_are_current(path)
    command(f"runs={path}/behaviors/Archer", module="sb3_control.compare")
    report = (path / "behaviors/Archer/comparison/report.md").read_text()
    command(*words(printed(report, "python -m sb3_control ")), "hydra.run.dir=again")
    assert len(behavior_runs("again")) == 2


def test_failed_export_is_an_error(run_learn, monkeypatch):
    def refuse(*_):
        raise UserError("No export.")

    monkeypatch.setattr("sb3_control.trainer_file.trackers.export", refuse)
    with pytest.raises(UserError, match="No export"):
        run_learn("hybrid", for_all(20), areas=2)
    assert "Finished after" in Path("results/run/train.log").read_text()
