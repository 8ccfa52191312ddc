import errno
import signal
from pathlib import Path

import numpy as np
import pytest
from gymnasium.envs.classic_control import PendulumEnv

from sb3_control.errors import UserError
from sb3_control.runs.directory import Run
from sb3_control.runs.writer import RunWriter
from tests.helpers import (
    ALGOS,
    command,
    episodes_done,
    pendulum,
    posix,
    same_weights,
    start,
    stop_at,
    timeless,
    tiny,
    train_run,
    wait_for,
)
from tests.players import make_player
from tests.wandb_file import logged

SCHEDULE = "optim.schedule={kind:linear,steps:600}"
EXTRAS = {
    "ddpg": ["noise.kind=ou", "replay.prioritized=true", "replay.agents_per_step=2", "optim.plateau.score=0"],
    "td3": ["algo.policy_delay=2", "net.norm=batch", "optim.max_grad_norm=0.1", "algo.train_freq=3"],
    "sac": [
        "algo.use_sde=true",
        "algo.train_freq=4",
        "normalize.reward=true",
        "algo.target_update_interval=3",
    ],
    "ppo": ["algo.use_sde=true", "optim.plateau={score:0,share:0.4}"],
    "a2c": [],
    "d4pg": ["replay.prioritized=true", "algo.n_steps=3"],
    "tqc": [],
    "trpo": [],
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "env"),
    [
        *[(algo, []) for algo in ALGOS],
        *[
            (algo, ["env=crawler", "env.goal_size=null", "env.max_episode_steps=17"])
            for algo in ("sac", "ppo")
        ],
    ],
)
def test_resumed_run_equals_uninterrupted(tmp_path, monkeypatch, algo, env):
    settings = [*tiny(algo), *env, *EXTRAS[algo], SCHEDULE, "eval.every=4", "eval.choose_best=true"]
    whole = train_run(tmp_path / "whole", *settings, "episodes=10")
    parts = tmp_path / "parts"
    stop_at(5, monkeypatch, *settings, "episodes=7", f"hydra.run.dir={parts}")  # in the warm-up
    stop_at(37, monkeypatch, f"resume={parts}")
    assert Run(parts).summary["status"] == "interrupted"
    command(f"resume={parts}")
    assert Run(parts).summary["episodes"] == 7
    command(f"resume={parts}", "episodes=10")
    assert timeless(Run(parts)) == timeless(whole)
    assert same_weights(Run(parts), whole)
    assert Run(parts).metrics() == whole.metrics()
    assert Run(parts).evaluations() == whole.evaluations()
    assert len(whole.evaluations()) == 2
    assert Run(parts).summary["best_score"] == whole.summary["best_score"]
    times = [row.wall_seconds for row in Run(parts).scores()]
    assert times == sorted(times)
    assert Run(parts).summary["updates"] == whole.summary["updates"]


@pytest.mark.slow
@posix
@pytest.mark.parametrize(("algo", "name"), [("ddpg", "SIGKILL"), ("ppo", "SIGKILL"), ("sac", "SIGINT")])
def test_killed_process_resumes_exactly(tmp_path, algo, name):
    signum = signal.Signals[name]
    settings = [
        *tiny(algo),
        "checkpoint.steps=100",
        "env=pendulum",
        "env.goal_size=null",
        "env.solve_score=null",
    ]
    process = start(*settings, "episodes=9999", f"hydra.run.dir={tmp_path / 'parts'}")
    wait_for(lambda: episodes_done(tmp_path / "parts") >= 3)
    with pytest.raises(UserError, match="Another process"):
        command(f"resume={tmp_path / 'parts'}")
    process.send_signal(signum)
    output = process.communicate()[0]
    assert signum == signal.SIGKILL or (
        process.returncode == 130 and "resume=" in output and "Traceback" not in output
    )
    budget = f"episodes={episodes_done(tmp_path / 'parts') + 4}"
    command(f"resume={tmp_path / 'parts'}", budget)
    assert timeless(Run(tmp_path / "parts")) == timeless(train_run(tmp_path / "whole", *settings, budget))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["state.pt", "replay.npz"])
@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda data: data[:999] + b"!!!!" + data[1003:]]
)
def test_damaged_checkpoint_falls_back(tmp_path, capsys, name, damage):
    settings = [*tiny(), "checkpoint.steps=100"]
    run = train_run(tmp_path / "parts", *settings, "episodes=3", "wandb.mode=offline", "wandb.video=false")
    file = run.checkpoints()[0] / name
    file.write_bytes(damage(file.read_bytes()))
    command(f"resume={run.path}", "episodes=5")
    assert "is damaged" in capsys.readouterr().out
    assert timeless(run) == timeless(train_run(tmp_path / "whole", *settings, "episodes=5"))
    sessions = logged(run.path)
    steps = [row["env_steps"] for session in sessions for row in session.history]
    assert len({session.run.run_id for session in sessions}) == 1
    assert steps == [60, 120, 180, 240, 300]


@pytest.mark.slow
def test_missing_buffer_is_refilled(tmp_path, capsys):
    run = train_run(tmp_path, *tiny(), "episodes=2")
    (run.checkpoints()[0] / "replay.npz").unlink()
    command(f"resume={tmp_path}", "episodes=5")
    assert "file is gone" in capsys.readouterr().out
    assert Run(tmp_path).summary["updates"] == run.summary["updates"]
    command(f"resume={tmp_path}", "episodes=20")
    assert Run(tmp_path).summary["updates"] > run.summary["updates"]


def test_full_disk_keeps_checkpoints(tmp_path, monkeypatch):
    run = train_run(tmp_path / "parts", *tiny(), "episodes=2")
    before = {path: path.read_bytes() for path in run.path.glob("checkpoints/step-*/*")}

    def full(path, **_):
        Path(path).write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(UserError, match="No space left on device"):
        patch.setattr("numpy.savez", full)
        command(f"resume={run.path}", "episodes=4")
    assert {path: path.read_bytes() for path in run.path.glob("checkpoints/*/*")} == before
    command(f"resume={run.path}")
    assert timeless(run) == timeless(train_run(tmp_path / "whole", *tiny(), "episodes=4"))


def test_walker_resumes_exactly(tmp_path):
    pytest.importorskip("Box2D")
    settings = [*tiny("a2c"), "env=bipedal_walker", "env.goal_size=null", "env.max_episode_steps=70"]
    train_run(tmp_path / "parts", *settings, "episodes=2")
    command(f"resume={tmp_path / 'parts'}", "episodes=4")
    assert timeless(Run(tmp_path / "parts")) == timeless(
        train_run(tmp_path / "whole", *settings, "episodes=4")
    )


def test_nondeterministic_env_is_reported(tmp_path, monkeypatch, capsys):
    train_run(tmp_path, *pendulum("a2c"), "episodes=1")
    monkeypatch.setattr(PendulumEnv, "_get_obs", lambda _: np.random.random(3).astype(np.float32))
    command(f"resume={tmp_path}", "episodes=2")
    assert "resuming cannot be exact" in capsys.readouterr().out


@pytest.mark.slow
def test_existing_run_is_protected(tmp_path, capsys):
    run = train_run(tmp_path, *tiny(), "episodes=1")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises(UserError, match="already holds a run"):
        train_run(tmp_path, *tiny())
    for change in (
        "seed=5",
        "algo=ppo",
        "algo.gamma=0.1",
        "env=reacher1",
        "experiment=ddpg_paper",
        "env.executable=somewhere",
    ):
        with pytest.raises(UserError, match="resuming cannot change"):
            command(f"resume={tmp_path}", change)
    command(*tiny(), f"resume={tmp_path}")
    assert "finished already" in capsys.readouterr().out
    assert {path: path.read_bytes() for path in before} == before
    with RunWriter(run.path) as writer:
        writer.update_summary(format_version=99)
    with pytest.raises(UserError, match="format 99"):
        Run(tmp_path)


def test_player_restarts_interrupted_episode(tmp_path, monkeypatch):
    env = [
        "env=unity",
        f"env.executable={make_player(tmp_path, 'mlagents', lives=[10] * 3)}",
        "env.goal_size=null",
    ]
    stop_at(24, monkeypatch, *tiny(), *env, "episodes=4", f"hydra.run.dir={tmp_path / 'run'}")
    command(f"resume={tmp_path / 'run'}", "trust=true")
    assert [(row.score, row.env_steps) for row in Run(tmp_path / "run").scores()] == [
        (10, n) for n in (30, 60, 102, 132)
    ]


def test_init_from_crosses_backends(trained, tmp_path):
    source, player = trained("td3"), make_player(tmp_path, "api4", task="reacher", agents=2)
    settings = [
        f"env.executable={player}",
        "env.num_agents=2",
        "env.max_episode_steps=5",
        "wandb.mode=disabled",
    ]
    run = train_run(
        tmp_path / "run", f"init_from={source.path}", "init_checkpoint=last", *settings, "episodes=1"
    )
    assert same_weights(source, run)
    assert (run.summary["algo"], run.summary["backend"]) == ("td3", "Unity")
    assert (
        run.policy("last")["normalizer"]["obs"]["count"] > source.policy("last")["normalizer"]["obs"]["count"]
    )
    with pytest.raises(UserError, match="do not fit"):
        train_run(tmp_path / "other", f"init_from={source.path}", "features=raw")
