"""One contract for every backend, and the adapters above it."""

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

AGENTS, LIFE = 3, 12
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
    with wrappers.TimeLimit(inner, LIFE) as limited:
        yield limited
    limited.close()


def actions(scene, steps):
    return np.random.default_rng(0).uniform(-0.3, 0.3, (steps, AGENTS, *scene.action_space.shape))


def test_steps_have_a_row_per_agent_and_end_in_the_same_step(scene):
    obs = scene.reset()
    steps = [scene.step(action) for action in actions(scene, 2 * LIFE)]
    assert obs.shape == (AGENTS, *scene.observation_space.shape) and obs.dtype == np.float32
    assert not np.array_equal(steps[0].obs, steps[1].obs)  # no array is reused
    for number, step in enumerate(steps, 1):
        assert step.obs.shape == step.final_obs.shape == obs.shape and step.reward.shape == (AGENTS,)
        assert step.truncated.tolist() == [number % LIFE == 0] * AGENTS and not step.terminated.any()
        assert (step.obs != step.final_obs).any(axis=1).tolist() == step.done.tolist()


@pytest.mark.slow
def test_a_seed_repeats_a_trajectory(scene):
    first, second = (
        [scene.reset(4), *(scene.step(a).obs for a in actions(scene, 2 * LIFE))] for _ in range(2)
    )
    assert np.array_equal(first, second)


def test_bad_actions_are_refused(scene):
    scene.reset()
    with pytest.raises(ValueError, match="shape"):
        scene.step(actions(scene, 1)[0, 1:])
    with pytest.raises(FloatingPointError):
        scene.step(actions(scene, 1)[0] * np.nan)


def test_a_state_goes_on_exactly_where_there_is_one(scene):
    scene.reset()
    scene.step(actions(scene, 1)[0])
    state = scene.get_state()
    assert (state is None) == (scene.backend == "Unity")
    if state:
        first = [scene.step(action).obs for action in actions(scene, 2 * LIFE)]
        scene.set_state(state)
        assert np.array_equal(first, [scene.step(action).obs for action in actions(scene, 2 * LIFE)])


def test_the_sb3_adapter_hands_over_the_last_observation(scene):
    env = wrappers.SceneVecEnv(scene, reward_scale=10)
    env.reset()
    *_, (_, reward, done, infos) = (env.step(action) for action in actions(scene, LIFE))
    assert done.all() and all(info["TimeLimit.truncated"] for info in infos)
    assert np.array_equal([info["terminal_observation"] for info in infos], env.last_step.final_obs)
    np.testing.assert_allclose(reward, 10 * env.last_step.reward, rtol=1e-6)


def test_the_gymnasium_adapter_resets_in_the_same_step(scene):
    env = wrappers.SceneVectorEnv(scene)
    env.reset()
    *_, (obs, _, _, truncated, infos) = (env.step(action) for action in actions(scene, LIFE))
    assert env.metadata["autoreset_mode"] is AutoresetMode.SAME_STEP and obs in env.observation_space
    assert truncated.all() and infos["_final_obs"].all() and not np.array_equal(infos["final_obs"][0], obs[0])


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize("env_id", IDS)
def test_registered_envs_pass_the_checker_and_draw(env_id):
    check_env(gymnasium.make(env_id).unwrapped)
    env = gymnasium.make_vec(env_id, num_envs=5, render_mode="rgb_array")
    assert isinstance(env, wrappers.SceneVectorEnv) and len(env.reset(seed=0)[0]) == 5
    before = env.render()[0]
    for _ in range(5):
        env.step(np.ones(env.action_space.shape))
    assert before.dtype == np.uint8 and before.shape[2] == 3 and (before != env.render()[0]).any()


def test_the_window_pauses_and_quits():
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
def test_other_gymnasium_tasks_are_refused_by_name(env_id, message):
    with pytest.raises(wrappers.SceneError, match=message):
        wrappers.GymScene(env_id).reset()


def test_attributes_reach_the_scene_through_its_wrappers():
    inner = wrappers.ReacherScene(2)
    env = wrappers.SceneVecEnv(wrappers.TimeLimit(inner, 5))
    env.set_attr("goal_size", 9.0)
    env.set_attr("max_steps", 3)
    assert (inner.goal_size, env.scene.max_steps, env.get_attr("goal_size")) == (9, 3, [9, 9])
    copies = wrappers.SceneVecEnv(wrappers.TimeLimit(wrappers.GymScene("Pendulum-v1", 2), 5))
    copies.set_attr("g", 1.0, indices=[1])
    assert copies.get_attr("g") == [10, 1]


def test_bare_sb3_learns_on_a_scene_and_logs_its_returns():
    scene = wrappers.TimeLimit(wrappers.ReacherScene(8), 20)
    pushing = wrappers.wrap_scene(scene, [ActionReward])
    model = PPO(
        "MlpPolicy", wrappers.SceneVecEnv(pushing), n_steps=20, batch_size=80, learning_rate=3e-3, seed=0
    )
    dumps = Dumps()
    model.set_logger(Logger(None, [dumps]))
    model.learn(1600)
    assert model.predict(scene.reset(1), deterministic=True)[0][:, 0].mean() > 0.5
    assert dumps.rows[-1]["rollout/ep_len_mean"] == 20 and 0 <= dumps.rows[-1]["rollout/ep_rew_mean"] <= 0.8


def test_next_step_mode_takes_gymnasiums_observation_wrappers():
    made = gymnasium.make_vec(IDS[0], num_envs=2, autoreset_mode=AutoresetMode.NEXT_STEP)
    assert gymnasium.wrappers.vector.NormalizeObservation(made).reset(seed=0)[0].shape == (2, 33)
    same, later = (
        wrappers.SceneVectorEnv(wrappers.TimeLimit(wrappers.ReacherScene(2), 1), autoreset_mode=mode)
        for mode in (AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP)
    )
    same.reset(seed=0), later.reset(seed=0)
    action = np.ones((2, 4))
    first, *_, infos = same.step(action)
    assert np.array_equal(later.step(action)[0], np.stack(infos["final_obs"]))
    obs, reward, terminated, truncated, _ = later.step(action)
    assert np.array_equal(obs, first) and not (reward.any() or terminated.any() or truncated.any())


def test_a_reset_mask_restarts_only_its_agents_and_a_list_of_seeds_is_refused():
    env = gymnasium.make_vec(IDS[0], num_envs=3, autoreset_mode=AutoresetMode.DISABLED)
    env.reset(seed=0)
    before = env.step(np.ones((3, 4)))[0]
    after = env.reset(options={"reset_mask": np.array([False, True, False])})[0]
    assert (before != after).any(axis=1).tolist() == [False, True, False]
    with pytest.raises(ValueError, match="one seed"):
        env.reset(seed=[1, 2, 3])
