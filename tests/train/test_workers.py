"""``env.workers`` steps parallel envs in other processes, and changes nothing else."""

import os

import psutil
import pytest

from sb3_control import UserError, fit, open_run
from tests import tasks
from tests.helpers import QUIET, episodes_done, posix, same_weights, start, timeless, wait_for

pytestmark = pytest.mark.slow
SETTINGS = ["algo=ppo", "env.num_agents=5", "algo.n_steps=8", "algo.batch_size=20", *QUIET]


def test_local_env_matches_across_workers(tmp_path):
    class Local(tasks.Toy):
        def action_masks(self):
            return [True, self.age % 2 == 0, True]

    settings = [
        *SETTINGS,
        "+env.kwargs.kind=matrix",
        "env.wrappers=[gymnasium.wrappers.NormalizeObservation]",
    ]
    alone = fit(*settings, "episodes=6", env=Local, run_dir=tmp_path / "alone")
    fit(*settings, "episodes=3", "env.workers=2", env=Local, run_dir=tmp_path / "shared")
    shared = fit(f"resume={tmp_path / 'shared'}", "episodes=6", "env.workers=3", "trust=true", env=Local)
    assert timeless(alone) == timeless(shared)
    assert same_weights(alone, shared)
    assert alone.info() == shared.info()


@pytest.mark.parametrize(
    ("fault", "message"),
    [(lambda: 1 / 0, "raised ZeroDivisionError in a worker"), (lambda: os._exit(7), "exit code 7")],
)
def test_worker_failure_saves_checkpoint(tmp_path, fault, message):
    class Fragile(tasks.Toy):
        steps = 0

        def step(self, action):
            self.steps += 1
            return fault() if self.steps == 30 else super().step(action)

    with pytest.raises(UserError, match=message):
        fit(*SETTINGS, "env.workers=2", env=Fragile, run_dir=tmp_path)
    assert open_run(tmp_path).policy("last")["env_steps"] >= 120


@posix
def test_no_worker_outlives_a_kill(tmp_path):
    run = start(
        *SETTINGS, "env=tests.tasks:Kinds-v0", "env.workers=2", "episodes=99999", f"hydra.run.dir={tmp_path}"
    )
    wait_for(lambda: episodes_done(tmp_path))
    children = psutil.Process(run.pid).children(recursive=True)
    run.kill()
    run.communicate(timeout=60)
    wait_for(lambda: all(not each.is_running() or each.status() == "zombie" for each in children), 30)
    assert len(children) >= 2
