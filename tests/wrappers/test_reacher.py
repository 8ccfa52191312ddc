import numpy as np
import pytest
from sb3_control.wrappers.sim import reacher_physics as physics
from sb3_control.wrappers.sim.algebra import Y, load, rotate

from sb3_control.wrappers import ReacherFeatures, ReacherScene
from tests.reference import play, real_policy

POSITIONS = [0, 1, 2, 13, 14, 15]
SCORES = {
    "legalaspro_td3": 39.5,
    "koulakis_sb3_td3": 39.2,
    "1jsingh_ddpg": 37.3,
    "ostamand_ppo": 38.9,
    "alessiodm_ppo": 38.6,
    "whiterabbitobj_d4pg": 38.6,
    "zartris_td3": 37.4,
    "dykef_td3": 37.0,
    "shogan50_ddpg": 38.9,
    "koulakis_ppo_weak27": 21.0,
    "koulakis_ppo_weak15": 14.6,
    "koulakis_ppo_weak6": 6.1,
}


def lower_axis(obs):
    return np.stack(rotate(tuple(obs[:, 16:20].T), Y), axis=1)


def replay(file):
    """Take one step from each recorded state. Return the recording, the usable rows and our step."""
    data = np.load(file)
    rows = (
        np.flatnonzero(~data["done"][1:].astype(bool)) if "done" in data else np.arange(len(data["obs"]) - 1)
    )
    obs = data["obs"][rows].astype(float)
    for start in (3, 16):
        obs[:, start : start + 4] /= np.linalg.norm(obs[:, start : start + 4], axis=1, keepdims=True)
    scene = ReacherScene(len(rows))
    scene.limbs[:] = obs[:, :26].reshape(-1, 2, 13)
    scene.limbs[:, 1, :3] += physics.LOWER_CENTER * lower_axis(obs)
    scene.goals[:] = np.stack([np.degrees(np.arctan2(obs[:, 26], obs[:, 28])), obs[:, 32]], axis=1)
    return data, rows, scene.step(data["act"][rows])


@pytest.mark.parametrize("name", ["course_steps", "expert_steps"])
def test_one_step_matches_player(reference_data, name):
    data, rows, step = replay(reference_data / f"reacher/{name}.npz")
    error = np.abs(step.obs - data["obs"][rows + 1])
    assert np.median(error[:, POSITIONS].max(axis=1)) <= 0.0005
    assert np.median(error.max(axis=1)) <= 0.01


def test_rewards_match_player(reference_data):
    data, rows, step = replay(reference_data / "reacher/expert_steps.npz")
    assert np.mean(np.abs(step.reward - data["rew"][rows + 1]) < 1e-4) >= 0.999


@pytest.mark.slow
@pytest.mark.parametrize("name", SCORES)
def test_player_policies_score_the_same(reference_data, name):
    arms = 1000 if "weak" in name else 300  # weak policies vary far more from goal to goal
    total, _ = play(ReacherScene(arms), real_policy(reference_data / "reacher", name), 1001)
    assert total.mean() == pytest.approx(SCORES[name], abs=1.0)


def test_first_observation():
    obs = ReacherScene(500, goal_speed=2).reset(0)
    hanging = [1, 0, 0, -4.371139e-08, 0, 0, 0, 0, 0, 0]
    np.testing.assert_allclose(obs[:, :26], [[0, -4, 0, *hanging, 0, -10, 0, *hanging]] * 500, atol=1e-6)
    np.testing.assert_allclose(np.hypot(obs[:, 26], obs[:, 28]), 8, rtol=1e-6)
    assert (obs[:, 27] == -1).all()
    assert (obs[:, 29:32] == [0, 1, 0]).all()
    degrees = np.degrees(np.arctan2(obs[:, 26], obs[:, 28]))
    np.testing.assert_allclose(degrees, degrees.round(), atol=1e-3)
    assert -2 <= obs[:, 32].min() < -1.9
    assert 1.9 < obs[:, 32].max() <= 2


def test_joints_do_not_drift():
    scene, rng = ReacherScene(10), np.random.default_rng(0)
    scene.reset(0)
    gaps = []
    for _ in range(1000):
        scene.step(rng.choice([-1.0, 1.0], (10, 4)))
        gaps.append([np.abs(physics.measure_joints(*map(load, arm))[1]).max() for arm in scene.limbs])
    assert np.max(gaps) < 0.5
    assert np.mean(gaps[-200:]) < 1.3 * np.mean(gaps[100:300])


def test_seed_determines_goals():
    scene = ReacherScene(5)
    first, second = scene.reset(1), scene.reset()
    assert not np.array_equal(first, second)
    assert not np.array_equal(first, scene.reset(2))
    assert np.array_equal(first, scene.reset(1))
    assert np.array_equal(second, scene.reset())


def test_arms_are_independent():
    alone, many, rng = ReacherScene(1), ReacherScene(7), np.random.default_rng(0)
    alone.reset(3), many.reset(3)
    for _ in range(1100):
        actions = rng.uniform(-1, 1, (7, 4))
        assert np.array_equal(alone.step(actions[:1]).obs[0], many.step(actions).obs[0])


def test_episode_length_and_max_return():
    scene = ReacherScene(2, goal_size=100)
    total, ends = play(scene, lambda obs: np.zeros((2, 4)), 1000)
    step = scene.step(np.zeros((2, 4)))
    assert ends == 0
    assert step.truncated.all()
    assert not step.terminated.any()
    np.testing.assert_allclose(total + step.reward, 40.04)


def test_features_match_offsets_and_velocities():
    scene = ReacherScene(50)
    scene.reset(0)
    for _ in range(3):
        before, after = (ReacherFeatures()(scene.step(np.full((50, 4), 0.05)).obs) for _ in range(2))
    np.testing.assert_allclose(after[:, 33:36], lower_axis(after), atol=1e-5)
    np.testing.assert_allclose(
        after[:, 36:39], after[:, 26:29] - after[:, 13:16] - 3 * after[:, 33:36], atol=1e-5
    )
    derivative, mean = (after - before) * scene.steps_per_second, (after + before) / 2
    np.testing.assert_allclose(mean[:, 39:42], derivative[:, 26:29], atol=0.01)
    np.testing.assert_allclose(mean[:, 42:45], derivative[:, 36:39], atol=0.1)
