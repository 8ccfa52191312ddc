"""Tests for demonstrations, behavioral cloning and intrinsic rewards."""

import numpy as np
import pytest
from gymnasium.spaces import Box

from sb3_control import UserError, evaluate, fit, load_policy
from sb3_control.agents.imitation import Demos
from sb3_control.wrappers import AgentSpec, read_demonstration, unity_spec
from tests.helpers import QUIET, same_weights, timeless, tiny
from tests.players.demo import write_demo
from tests.tasks import Broken, Lock

LOCK = ["algo=ppo", "env=tests.tasks:Lock-v0", "env.num_agents=16", *QUIET]
VECTOR = AgentSpec(Box(-9, 9, (3,)), Box(-1, 1, (2,)))


def write_lock_demo(folder):
    episode = np.eye(13), [[key] for key in Lock.KEYS]
    return write_demo(folder / "lock.demo", [episode] * 20, branches=(4,))


def test_demos_pair_observations_with_actions(tmp_path):
    rng = np.random.default_rng(0)
    for name in ("a", "b"):
        episodes = [rng.uniform(-1, 1, (length, 3)) for length in (4, 2, 7)]
        write_demo(tmp_path / f"{name}.demo", [(obs, obs[:-1, :2]) for obs in episodes], continuous=2)
    demos = Demos(str(tmp_path), VECTOR)
    assert np.array_equal(demos.actions, demos.obs.take(np.arange(20))[:, :2])
    assert np.flatnonzero(demos.is_first).tolist() == [0, 3, 4, 10, 13, 14]
    assert len(demos) == 20


def test_reads_unity_demo_files(reference_data):
    def read(name):
        return read_demonstration((reference_data / f"mlagents/{name}.demo").read_bytes(), VECTOR)

    ball, camera, hybrid = map(read, ("test", "testdcvis", "testhybridvis"))
    assert len(ball.observations(slice(None))) == 2144 - 21 - 1
    follows = ~ball.is_first[1:]
    tilts = np.diff(ball.observations(slice(None))[:, 0], axis=0)[follows]
    assert np.corrcoef(tilts, ball.actions[:-1, 0][follows])[0, 1] > 0.9
    assert list(camera.spec.branches) == [3, 3, 3, 2]
    assert camera.observations(slice(None)).shape[1] == 3 * 84 * 84
    assert hybrid.actions.shape[1] == 4
    assert hybrid.observations(slice(None)).shape[1] == 3 * 84 * 84 + 1


def test_bad_demos_give_short_errors(tmp_path):
    path = write_lock_demo(tmp_path)
    with pytest.raises(
        UserError, match=r"recorded with 13 observations, .* but the agent has 3 observations"
    ):
        Demos(str(path), VECTOR)
    whole = path.read_bytes()
    for size in (0, 20, 40, len(whole) // 2, len(whole) - 5):
        path.write_bytes(whole[:size])
        with pytest.raises(UserError, match=r"^Cannot learn from \S+ It is truncated[^\n]*$"):
            Demos(str(path), VECTOR)
    with pytest.raises(UserError, match="There is no demonstration"):
        fit(*LOCK, f"imitation.demos={tmp_path / 'gone'}", run_dir=tmp_path / "run")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("steps", "settings", "score"),
    [
        (6000, [], 0),
        (12_000, ["imitation.demos={}", "imitation.cloning_epochs=40", "task_reward=0", "seed=2"], 1),
        (50_000, ["curiosity.rnd=0.001"], 1),
    ],
    ids=["alone", "cloning", "rnd"],
)
def test_cloning_and_rnd_solve_sparse_env(tmp_path, steps, settings, score):
    settings = [each.format(write_lock_demo(tmp_path)) for each in settings]
    run = fit(*LOCK, *settings, f"max_env_steps={steps}", run_dir=tmp_path / "run")
    assert {row.max for row in run.scores()} == ({0} if score == 0 else {0, 1})
    assert evaluate(load_policy(run, checkpoint="last", trust=True), episodes=1).mean == score


@pytest.mark.slow
def test_gail_imitates_without_env_reward(tmp_path):
    path = write_demo(
        tmp_path / "a.demo", [(np.zeros((200, 3)), np.full((199, 2), [0.7, -0.5]))], continuous=2
    )
    settings = [f"imitation.demos={path}", "imitation.cloning=0", "imitation.gail=1", "max_env_steps=30000"]
    run = fit(
        "algo=ppo",
        "env.num_agents=32",
        "env.max_episode_steps=8",
        *QUIET,
        *settings,
        env=Broken,
        run_dir=tmp_path / "run",
    )
    assert load_policy(run, checkpoint="last")(np.zeros(3)) @ [0.7, -0.5] > 0.3
    assert {row.score for row in run.scores()} == {0}


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_signals_and_cloning_resume_exactly(tmp_path, algo):
    obs = np.random.default_rng(0).normal(size=(40, 33))
    path = write_demo(tmp_path / "a.demo", [(obs, obs[1:, :4])], continuous=4)
    signals = ["curiosity.icm=0.1", "curiosity.rnd=0.1", f"imitation.demos={path}", "imitation.gail=0.5"]
    settings = [*tiny(algo), *signals, "env.num_agents=16", "algo.policy_kwargs.net_arch=[8]"]
    whole = fit(*settings, "episodes=4", run_dir=tmp_path / "whole")
    fit(*settings, "episodes=2", run_dir=tmp_path / "parts")
    parts = fit(f"resume={tmp_path / 'parts'}", "episodes=4")
    assert same_weights(whole, parts)
    assert timeless(whole) == timeless(parts)
    assert whole.info() == parts.info()
    assert all(whole.info()[-1][f"signal/{name}_reward"] > 0 for name in ("curiosity", "rnd", "gail"))


def test_demonstrated_images_stay_bytes(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(41, 3, 8, 6)) / 255
    path = write_demo(tmp_path / "a.demo", [(images, np.zeros((40, 1)))], continuous=1)
    demos = Demos(str(path), unity_spec([(3, 8, 6)], 1, [], False, None))
    np.testing.assert_allclose(demos.obs.take(np.arange(40)), images[:40].reshape(40, -1), atol=1e-6)
    assert sum(part.nbytes for part in demos.obs.get_state("obs").values()) == images[:40].size


def test_demonstrated_floats_keep_their_axes(tmp_path):
    images = np.random.default_rng(0).random((3, 3, 8, 6))
    path = write_demo(tmp_path / "a.demo", [(images, np.zeros((2, 1)))], continuous=1, floats=True)
    spec = unity_spec([(3, 8, 6)], 1, [], False, "sentis")
    spec.package = (3, 0, 0)
    np.testing.assert_allclose(Demos(str(path), spec).obs.take(np.arange(2)), images[:2].reshape(2, -1))
