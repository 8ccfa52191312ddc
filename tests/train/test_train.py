import csv
import json

import numpy as np
import pytest
from gymnasium.envs.classic_control import PendulumEnv

from sb3_control import configure
from sb3_control.errors import Diverged, UserError
from sb3_control.runs.directory import Run
from sb3_control.tracking.messages import get_warnings
from tests.helpers import ALGOS, QUIET, pendulum, timeless, tiny, train_run
from tests.players import make_player


@pytest.mark.parametrize("algo", ALGOS)
def test_run_directory_has_public_files(trained, algo):
    path = trained(algo).path
    rows = list(csv.DictReader((path / "scores.csv").read_text().splitlines()))
    assert list(rows[0]) == ["episode", "score", "min", "max", "window_mean", "env_steps", "wall_seconds"]
    assert [(row["episode"], row["env_steps"]) for row in rows] == [
        (str(n), str(60 * n)) for n in range(1, 6)
    ]
    expected = {"format_version": 2, "status": "solved", "episodes": 5, "env_steps": 300, "solved_episode": 5}
    expected |= {"backend": "built-in", "features": "derived"}
    expected["window_mean"] = pytest.approx(float(rows[-1]["window_mean"]))
    summary = json.loads((path / "summary.json").read_text())
    assert {key: summary[key] for key in expected} == expected
    assert (path / "curve.png").read_bytes()[:4] == b"\x89PNG"
    assert "Solved at episode 5" in (path / "train.log").read_text()
    assert "torch" in Run(path).meta["versions"]
    assert "git_commit" in Run(path).meta


@pytest.mark.parametrize("option", ["reward_scale=1000", "normalize.reward=true"])
def test_scores_use_raw_rewards(tmp_path, option):
    scaling = [option, "env.goal_size=100"]
    assert [
        row.score for row in train_run(tmp_path, *tiny(), "episodes=2", *scaling).scores()
    ] == pytest.approx([0.8] * 2)


def test_stop_on_solve_is_optional(tmp_path):
    easy = [*tiny("ppo"), "episodes=4", "env.solve_score=0", "env.solve_window=2"]
    short, long = train_run(tmp_path / "a", *easy), train_run(tmp_path / "b", *easy, "stop_on_solve=false")
    assert [(run.summary["episodes"], run.summary["solved_episode"]) for run in (short, long)] == [
        (2, 2),
        (4, 2),
    ]
    assert timeless(short) == timeless(long)[:2]


def test_reported_update_ratio_matches(tmp_path, capsys):
    updates = ["algo.train_freq=20", "algo.gradient_steps=10", "env.num_agents=20", "algo.learning_starts=0"]
    run = train_run(tmp_path, *tiny(), *updates, "episodes=3")
    output = capsys.readouterr().out
    assert "It makes 10 updates for every 400 env steps." in output
    assert run.summary["updates"] == 0.025 * run.summary["env_steps"]
    assert "sb3_control.enjoy" in output
    assert "on the built-in simulator with derived features.\nThe final score" in output


def test_plateau_subsamples_updates(tmp_path):
    base = [*tiny(), "episodes=5", "algo.learning_starts=0", "optim.plateau.share=0.25"]
    updates = [
        train_run(tmp_path / str(s), *base, f"optim.plateau.score={s}").summary["updates"] for s in (0, 99)
    ]
    assert updates == [19 + 81 // 4, 100]


def test_plateau_pauses_normalizer(tmp_path):
    def count_observations(score):
        run = train_run(tmp_path / str(score), *tiny(), "episodes=5", f"optim.plateau.score={score}")
        return run.policy("last")["normalizer"]["obs"]["count"]

    assert count_observations(0) / count_observations(99) == pytest.approx(21 / 101, abs=0.01)


@pytest.mark.parametrize("algo", ["ppo", "a2c"])
def test_plateau_subsamples_on_policy_updates(algo, tmp_path):
    base = [*tiny(algo), "episodes=5", "algo.n_steps=4", "optim.plateau.share=0.25"]
    subsampled, full = (
        train_run(tmp_path / str(s), *base, f"optim.plateau.score={s}").summary["updates"] for s in (0, 99)
    )
    assert subsampled * 25 == full * (4 + 21 // 4)


def test_overlong_rollout_warns_and_stops(tmp_path, capsys):
    run = train_run(tmp_path, *tiny("ppo"), "episodes=1", "algo.n_steps=500000")
    assert "Warning: A rollout of 1,500,000 env steps is longer" in capsys.readouterr().out
    assert run.summary["episodes"] == 1
    assert run.policy("last")["env_steps"] < 10_000


def test_checkpoint_period_between_steps(tmp_path):
    run = train_run(tmp_path, *tiny(), "episodes=3", "checkpoint.steps=50", "checkpoint.keep=4")
    assert [int(path.name[5:]) for path in run.checkpoints()] == [180, 150, 102, 51]


def test_policies_keep_their_normalizer(trained):
    for policy in map(trained().policy, ("best", "last")):
        assert policy["normalizer"]["obs"]["count"] == pytest.approx(policy["env_steps"] + 3, abs=0.01)


@pytest.mark.parametrize("algo", ["ddpg", "ppo"])
def test_non_finite_values_are_filtered(tmp_path, monkeypatch, algo):
    real, rng = PendulumEnv.step, np.random.default_rng(0)

    def step(self, action):
        obs, reward, *rest = real(self, action)
        return obs * (np.nan if rng.random() < 0.02 else 1), np.inf if rng.random() < 0.02 else reward, *rest

    monkeypatch.setattr(PendulumEnv, "step", step)
    env = ["env=pendulum", "env.goal_size=null", "env.solve_score=null", "normalize={obs:true,reward:true}"]
    run = train_run(tmp_path, *tiny(algo), *env, "episodes=5")
    assert run.summary["status"] == "finished"
    assert run.summary["non_finite_values"] > 10
    assert len(run.scores()) == 5
    assert all(np.isfinite(moments["var"]).all() for moments in run.policy("last")["normalizer"].values())


@pytest.mark.parametrize("algo", ["ddpg", "sac", "a2c"])
def test_divergence_keeps_last_checkpoint(tmp_path, algo):
    with pytest.raises(Diverged, match=r"learning rate that is too high.* Try algo\.learning_rate="):
        train_run(tmp_path, *tiny(algo), "episodes=50", "algo.learning_rate=1e30", "checkpoint.steps=9")
    assert Run(tmp_path).summary["status"] == "diverged"
    assert all(weight.isfinite().all() for weight in Run(tmp_path).policy("last")["weights"].values())


@pytest.mark.parametrize("env", ["lunar_lander", "bipedal_walker", "MountainCarContinuous-v0", "crawler"])
def test_other_envs_train(tmp_path, env):
    if env in ("lunar_lander", "bipedal_walker"):
        pytest.importorskip("Box2D")
    run = train_run(tmp_path, f"env={env}", *tiny("tqc"), "env.goal_size=null", "episodes=2")
    assert (run.summary["env"], run.summary["episodes"], run.summary["features"]) == (env, 2, "raw")


def test_tensorboard_is_optional(tmp_path):
    train_run(tmp_path, *tiny(), "episodes=1", "tensorboard=true")
    assert b"score/mean" in next(tmp_path.glob("tensorboard/events*")).read_bytes()


def test_player_restart_drops_one_episode(tmp_path):
    player = make_player(tmp_path, "api4", lives=[5] * 3, fault="exit", fault_at=13, fault_times=1)
    env = ["env=unity", f"env.executable={player}", "env.goal_size=null"]
    run = train_run(tmp_path / "run", *tiny(), *env, "episodes=5")
    assert [row.score for row in run.scores()] == [5] * 5
    assert run.summary["backend"] == "Unity"
    replay = np.load(run.checkpoints()[0] / "replay.npz")
    ages = replay["next_observations"][..., 1] - replay["observations"][..., 1]
    assert (~replay["valid"]).sum() == 3
    assert (ages[replay["dones"] == 0] == 1).all()


@pytest.mark.parametrize(
    ("quirks", "message"), [({}, "4 observations"), ({"task": "reacher", "agents": 1}, "1 agent")]
)
def test_mismatched_player_is_refused(tmp_path, quirks, message):
    with pytest.raises(UserError, match=message):
        train_run(tmp_path / "run", f"env.executable={make_player(tmp_path, 'api4', **quirks)}", *QUIET)
    assert Run(tmp_path / "run").summary["status"] == "failed"
    assert (tmp_path / "run/player.log").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        ("algo.gradient_steps=0", "nothing will be learned"),
        ("algo.buffer_size=1", "below algo.batch_size"),
        ("replay.agents_per_step=5", "no effect with only 1 agent"),
        ("net.norm=layer net.norm_layers=[]", "no layer is given it"),
        ("noise.sigma=0", "noise.sigma=0 this algorithm does not explore"),
        ("algo=d4pg noise.kind=none", "noise.kind=none this algorithm does not explore"),
        ("algo=ppo algo.n_steps=8", "more than a rollout has"),
        ("algo.gradient_steps=1e9", "Ctrl-C waits"),
    ],
)
def test_misleading_settings_warn(settings, warning):
    config = configure("env.num_agents=1", *["algo.n_steps=1"] * ("ppo" not in settings), *settings.split())
    assert [line for line in get_warnings(config, 1, 1000) if warning in line]
    assert not list(get_warnings(configure(), 20, 1000))


@pytest.mark.parametrize("argument", ["g=abc", "g=[1,2]"])
def test_bad_env_argument_is_named(tmp_path, argument):
    with pytest.raises(UserError, match=r"^Pendulum-v1 fails with the arguments \{'g'.*line \d+\)\.$"):
        train_run(tmp_path, *pendulum("a2c"), f"+env.kwargs.{argument}")
