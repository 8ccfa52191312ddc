import os
import signal
from datetime import datetime
from types import SimpleNamespace

import psutil
import pytest

from sb3_control.errors import UserError
from sb3_control.runs.directory import Run
from tests.helpers import (
    QUIET,
    command,
    episodes_done,
    posix,
    start,
    stop_at,
    timeless,
    tiny,
    train_run,
    wait_for,
)
from tests.players import make_player
from tests.wandb_file import logged

SMALL = ["env.num_agents=3", "env.max_episode_steps=20", "episodes=2", "wandb.video=false"]


@pytest.mark.slow
def test_sweep_names_and_wandb_group(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command("-m", "algo=ddpg,ppo", "seed=1,2", *SMALL)
    (sweep,) = tmp_path.glob("outputs/*")
    sessions = {path.name: logged(path)[0] for path in sweep.iterdir() if path.is_dir()}
    assert sorted(sessions) == [f"algo-{algo}_seed-{seed}" for algo in ("ddpg", "ppo") for seed in (1, 2)]
    assert {session.run.run_group for session in sessions.values()} == {sweep.name}
    assert len({session.run.run_id for session in sessions.values()}) == 4
    assert sessions["algo-ppo_seed-2"].config["seed"] == 2


@pytest.mark.slow
def test_simultaneous_commands_get_own_directories(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for microsecond in (1, 2):
        moment = datetime(2030, 1, 1, microsecond=microsecond)
        monkeypatch.setattr("hydra.core.utils.datetime", SimpleNamespace(now=lambda moment=moment: moment))
        command(*tiny(), "episodes=1")
    assert len(list(tmp_path.glob("outputs/2030-01-01_00-00-00*/summary.json"))) == 2


@pytest.mark.slow
@pytest.mark.parametrize("swept", ["algo.gamma=0.9,7,0.95", "device=cpu,cuda:99,auto"])
def test_sweep_continues_after_failed_job(tmp_path, swept):
    with pytest.raises(UserError, match="Not every job succeeded"):
        command("-m", swept, *SMALL, f"hydra.sweep.dir={tmp_path}")
    ends = sorted(
        (Run(path).summary["status"], logged(path)[0].exit_code)
        for path in tmp_path.iterdir()
        if path.is_dir()
    )
    assert ends == [("failed", 1), ("finished", 0), ("finished", 0)]


@pytest.mark.slow
def test_repeated_sweep_skips_and_resumes(tmp_path, monkeypatch, capsys):
    sweep = ["-m", *tiny(), "seed=1,2,3,4,5,6", "episodes=2", f"hydra.sweep.dir={tmp_path}"]
    stop_at(3 * 40 + 25, monkeypatch, *sweep)
    capsys.readouterr()
    command(*sweep)
    output = capsys.readouterr().out
    assert [output.count(words) for words in ("skipped", "Resuming", "Finished after 2")] == [3, 1, 3]


@pytest.mark.slow
def test_renamed_job_is_found_again(tmp_path, capsys):
    sweep = ["-m", *tiny("a2c"), "episodes=1", f"hydra.sweep.dir={tmp_path}"]
    command(*sweep, "algo.gamma=0.9,0.95")
    command(*sweep, "algo.gamma=0.90")
    command(*sweep, "algo.gamma=0.95", "seed=0,1", "episodes=2")
    output = capsys.readouterr().out
    assert [output.count(words) for words in ("skipped", "Resuming")] == [1, 1]
    assert sorted(len(Run(path.parent).scores()) for path in tmp_path.glob("*/scores.csv")) == [1, 2, 2]


@pytest.mark.slow
def test_each_job_closes_its_player(tmp_path):
    before = set(psutil.Process().children())
    env = ["env=unity", f"env.executable={make_player(tmp_path, 'api4')}"]
    command("-m", "seed=1,2,3", *env, *QUIET, "episodes=1", f"hydra.sweep.dir={tmp_path}")
    assert ["asked to quit" in log.read_text() for log in tmp_path.glob("*/player.log")] == [True] * 3
    assert set(psutil.Process().children()) <= before


@pytest.mark.slow
@posix
def test_stop_checkpoints_every_worker(tmp_path):
    launcher = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2", f"hydra.sweep.dir={tmp_path}"]
    process = start("-m", *tiny(), "seed=1,2,3", "episodes=99999", *launcher)
    jobs = [tmp_path / f"algo-ddpg_seed-{seed}" for seed in (1, 2)]
    wait_for(lambda: all(map(episodes_done, jobs)))
    process.terminate()
    assert "Traceback" not in process.communicate(timeout=120)[0]
    assert process.returncode == 143
    for run in map(Run, jobs):
        assert run.summary["status"] == "interrupted"
        assert run.policy("last")["env_steps"] == run.summary["env_steps"]


@pytest.mark.slow
@posix
def test_timed_out_job_is_requeued(tmp_path):
    launcher = ["hydra/launcher=submitit_local", f"hydra.sweep.dir={tmp_path}"]
    settings = [*tiny(), "seed=1", "episodes=40"]
    process, job = start("-m", *settings, *launcher), tmp_path / "algo-ddpg_seed-1"
    wait_for(lambda: episodes_done(job) >= 1)
    workers = [
        p for p in psutil.Process(process.pid).children(True) if "submitit.core._submit" in p.cmdline()
    ]
    os.kill(workers[-1].pid, signal.SIGUSR2)
    output = process.communicate(timeout=200)[0]
    assert process.returncode == 0, output
    assert "Resuming" in (job / "train.log").read_text()
    assert timeless(Run(job)) == timeless(train_run(tmp_path / "whole", *settings))
