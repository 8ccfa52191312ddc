"""The contract that every ``Scene`` backend meets, and the SB3 and Gymnasium adapters."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger

from sb3_control import wrappers
from tests.players import make_player
from tests.plugins import ActionReward, Dumps

AGENTS, EPISODE_STEPS = 3, 12
IDS = ["sb3_control/Reacher-v0", "sb3_control/Crawler-v0"]


@pytest.fixture(scope="module", params=["reacher", "crawler", "gymnasium", "api4", "mlagents"])
def scene(request, tmp_path_factory):
    if request.param in ("api4", "mlagents"):
        player = make_player(tmp_path_factory.mktemp("player"), request.param, task="reacher", agents=AGENTS)
        inner = wrappers.UnityScene(player)
    elif request.param == "gymnasium":
        inner = wrappers.GymScene("Pendulum-v1", AGENTS)
    else:
        inner = getattr(wrappers, f"{request.param.title()}Scene")(AGENTS)
    with wrappers.TimeLimit(inner, EPISODE_STEPS) as limited:
        yield limited
    limited.close()


def sample_actions(scene, steps):
    return np.random.default_rng(0).uniform(-0.3, 0.3, (steps, AGENTS, *scene.action_space.shape))


def test_step_shapes_and_autoreset(scene):
    obs = scene.reset()
    steps = [scene.step(action) for action in sample_actions(scene, 2 * EPISODE_STEPS)]
    assert obs.shape == (AGENTS, *scene.observation_space.shape)
    assert obs.dtype == np.float32
    assert not np.array_equal(steps[0].obs, steps[1].obs)  # no array is reused
    for number, step in enumerate(steps, 1):
        assert step.obs.shape == step.final_obs.shape == obs.shape
        assert step.reward.shape == (AGENTS,)
        assert step.truncated.tolist() == [number % EPISODE_STEPS == 0] * AGENTS
        assert not step.terminated.any()
        assert (step.obs != step.final_obs).any(axis=1).tolist() == step.done.tolist()


@pytest.mark.slow
def test_seed_repeats_trajectory(scene):
    first, second = (
        [scene.reset(4), *(scene.step(a).obs for a in sample_actions(scene, 2 * EPISODE_STEPS))]
        for _ in range(2)
    )
    assert np.array_equal(first, second)


def test_bad_actions_are_refused(scene):
    scene.reset()
    with pytest.raises(ValueError, match="shape"):
        scene.step(sample_actions(scene, 1)[0, 1:])
    with pytest.raises(FloatingPointError):
        scene.step(sample_actions(scene, 1)[0] * np.nan)


def test_state_restores_exactly(scene):
    scene.reset()
    scene.step(sample_actions(scene, 1)[0])
    state = scene.get_state()
    assert (state is None) == (scene.backend == "Unity")
    if state:
        first = [scene.step(action).obs for action in sample_actions(scene, 2 * EPISODE_STEPS)]
        scene.set_state(state)
        assert np.array_equal(
            first, [scene.step(action).obs for action in sample_actions(scene, 2 * EPISODE_STEPS)]
        )


def test_vec_env_terminal_observation(scene):
    env = wrappers.SceneVecEnv(scene, reward_scale=10)
    env.reset()
    *_, (_, reward, done, infos) = (env.step(action) for action in sample_actions(scene, EPISODE_STEPS))
    assert done.all()
    assert all(info["TimeLimit.truncated"] for info in infos)
    assert np.array_equal([info["terminal_observation"] for info in infos], env.last_step.final_obs)
    np.testing.assert_allclose(reward, 10 * env.last_step.reward, rtol=1e-6)


def test_vector_env_same_step_reset(scene):
    env = wrappers.SceneVectorEnv(scene)
    env.reset()
    *_, (obs, _, _, truncated, infos) = (env.step(action) for action in sample_actions(scene, EPISODE_STEPS))
    assert env.metadata["autoreset_mode"] is AutoresetMode.SAME_STEP
    assert obs in env.observation_space
    assert truncated.all()
    assert infos["_final_obs"].all()
    assert not np.array_equal(infos["final_obs"][0], obs[0])


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize("env_id", IDS)
def test_registered_envs_check_and_render(env_id):
    check_env(gymnasium.make(env_id).unwrapped)
    env = gymnasium.make_vec(env_id, num_envs=5, render_mode="rgb_array")
    assert isinstance(env, wrappers.SceneVectorEnv)
    assert len(env.reset(seed=0)[0]) == 5
    before = env.render()[0]
    for _ in range(5):
        env.step(np.ones(env.action_space.shape))
    assert before.dtype == np.uint8
    assert before.shape[2] == 3
    assert (before != env.render()[0]).any()


def test_window_pauses_and_quits():
    window, frame = wrappers.Window("test", 1000), np.zeros((8, 8, 3), np.uint8)
    assert window.show(frame)
    import pygame

    pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=pygame.K_SPACE))
    pygame.time.set_timer(pygame.event.Event(pygame.KEYDOWN, key=pygame.K_q), 50, loops=1)
    assert not window.show(frame)  # had it not paused, it would have returned before the Q
    window.close()


@pytest.mark.parametrize(
    ("env_id", "message"), [("tests.tasks:OldGym-v0", "def reset"), ("Pendulm-v1", "Pendulum")]
)
def test_bad_gym_envs_are_refused(env_id, message):
    with pytest.raises(wrappers.SceneError, match=message):
        wrappers.GymScene(env_id).reset()


def test_attributes_pass_through_wrappers():
    inner = wrappers.ReacherScene(2)
    env = wrappers.SceneVecEnv(wrappers.TimeLimit(inner, 5))
    env.set_attr("goal_size", 9.0)
    env.set_attr("max_steps", 3)
    assert (inner.goal_size, env.scene.max_steps, env.get_attr("goal_size")) == (9, 3, [9, 9])
    gym_env = wrappers.SceneVecEnv(wrappers.TimeLimit(wrappers.GymScene("Pendulum-v1", 2), 5))
    gym_env.set_attr("g", 1.0, indices=[1])
    assert gym_env.get_attr("g") == [10, 1]


def test_plain_sb3_learns_and_logs():
    scene = wrappers.TimeLimit(wrappers.ReacherScene(8), 20)
    wrapped = wrappers.wrap_scene(scene, [ActionReward])
    model = PPO(
        "MlpPolicy", wrappers.SceneVecEnv(wrapped), n_steps=20, batch_size=80, learning_rate=3e-3, seed=0
    )
    dumps = Dumps()
    model.set_logger(Logger(None, [dumps]))
    model.learn(1600)
    assert model.predict(scene.reset(1), deterministic=True)[0][:, 0].mean() > 0.5
    assert dumps.rows[-1]["rollout/ep_len_mean"] == 20
    assert 0 <= dumps.rows[-1]["rollout/ep_rew_mean"] <= 0.8


def test_next_step_autoreset_mode():
    env = gymnasium.make_vec(IDS[0], num_envs=2, autoreset_mode=AutoresetMode.NEXT_STEP)
    assert gymnasium.wrappers.vector.NormalizeObservation(env).reset(seed=0)[0].shape == (2, 33)
    same_step, next_step = (
        wrappers.SceneVectorEnv(wrappers.TimeLimit(wrappers.ReacherScene(2), 1), autoreset_mode=mode)
        for mode in (AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP)
    )
    same_step.reset(seed=0), next_step.reset(seed=0)
    action = np.ones((2, 4))
    first, *_, infos = same_step.step(action)
    assert np.array_equal(next_step.step(action)[0], np.stack(infos["final_obs"]))
    obs, reward, terminated, truncated, _ = next_step.step(action)
    assert np.array_equal(obs, first)
    assert not (reward.any())
    assert not (terminated.any())
    assert not (truncated.any())


def test_reset_mask_and_seed_list():
    env = gymnasium.make_vec(IDS[0], num_envs=3, autoreset_mode=AutoresetMode.DISABLED)
    env.reset(seed=0)
    before = env.step(np.ones((3, 4)))[0]
    after = env.reset(options={"reset_mask": np.array([False, True, False])})[0]
    assert (before != after).any(axis=1).tolist() == [False, True, False]
    with pytest.raises(ValueError, match="one seed"):
        env.reset(seed=[1, 2, 3])
