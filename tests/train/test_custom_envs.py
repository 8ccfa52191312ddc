"""Any env that SB3's MLP policies accept can be trained, resumed, evaluated and exported."""

import json

import gymnasium
import numpy as np
import onnxruntime
import pytest
import stable_baselines3 as sb3
from gymnasium.spaces import Box, Dict, Sequence, Text, flatten
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_control import UserError, configure, evaluate, fit, load_policy, make_env, wrappers
from sb3_control.callbacks import scores
from sb3_control.evaluation import episodes
from tests import tasks
from tests.helpers import ON_POLICY, QUIET, command, same_weights, timeless, tiny, train_run
from tests.tasks import Nudges
from tests.wandb_file import logged


def toy(algo, kind="plain", name="Kinds"):
    common = [f"algo={algo}", f"env=tests.tasks:{name}-v0", "env.num_agents=2", *QUIET]
    common += ["algo.policy_kwargs.net_arch=[8]", *[f"+env.kwargs.kind={kind}"] * (name == "Kinds")]
    if algo in ON_POLICY:
        return [*common, "algo.n_steps=4"]
    return [*common, "algo.learning_starts=10", "algo.batch_size=8", "algo.buffer_size=200"]


def train_and_check_resume(folder, *overrides):
    whole = train_run(folder / "whole", *overrides, "episodes=6")
    train_run(folder / "parts", *overrides, "episodes=3")
    resumed = fit(f"resume={folder / 'parts'}", "episodes=6", "trust=true")
    assert timeless(resumed) == timeless(whole)
    assert same_weights(resumed, whole)
    assert resumed.info() == whole.info()
    return whole


def export(run, out):
    command(f"run_dir={run.path}", f"out={out}", "trust=true", module="sb3_control.export")
    return out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "kind"),
    [
        ("sac", "dict"),
        ("td3", "tuple"),
        ("ppo", "matrix"),
        ("trpo", "table"),
        ("a2c", "switches"),
        ("ddpg", "scalar"),
    ],
)
def test_every_space_end_to_end(algo, kind, tmp_path):
    run = train_and_check_resume(tmp_path, *toy(algo, kind))
    policy, env_args = load_policy(run, trust=True), [part for part in toy(algo, kind) if "env" in part]
    files = [load_policy(export(run, tmp_path / name), trust=True) for name in ("p.onnx", "p.zip")]
    expected = evaluate(policy, episodes=2).scores
    for other in files:
        assert evaluate(other, *env_args, episodes=2).scores == pytest.approx(expected, abs=1e-4)
    env = tasks.Toy(kind)
    obs = env.reset(seed=1)[0]
    batch = gymnasium.vector.utils.batch_space(env.observation_space, 4).sample()
    for each in (policy, *files):
        assert env.action_space.contains(np.asarray(each(obs)))
        assert each(batch).shape == (4, *env.action_space.shape)
    row = flatten(env.observation_space, obs).astype(np.float32)[None]
    raw = onnxruntime.InferenceSession(tmp_path / "p.onnx").run(None, {"observations": row})[0]
    assert env.action_space.contains(raw[0, ...])
    assert np.allclose(raw[0], policy(obs), atol=1e-5)


def test_global_rng_env_is_reproducible(tmp_path):
    policy = load_policy(train_and_check_resume(tmp_path, *toy("ddpg", name="Gambler")), trust=True)
    assert "cannot be exact" not in (tmp_path / "parts/train.log").read_text()
    assert (
        evaluate(policy, seed=1).scores == evaluate(policy, seed=1).scores != evaluate(policy, seed=2).scores
    )


@pytest.mark.slow
def test_cartpole_learns_and_compares(tmp_path):
    overrides = ["algo=ppo", "env=CartPole-v1", "env.num_agents=16", "max_env_steps=15000", *QUIET]
    run = train_run(tmp_path / "run", *overrides)
    assert run.config()["algo"]["gae_lambda"] == 0.9
    assert evaluate(load_policy(run, checkpoint="last"), "env.num_agents=2", episodes=1).mean > 80
    command(f"runs={tmp_path}", module="sb3_control.compare")
    assert "CartPole-v1" in next(tmp_path.glob("comparison/*.html")).read_text("utf-8")


def test_info_is_logged_per_episode(tmp_path, capsys):
    run = train_run(tmp_path, *toy("ddpg"), "env.num_agents=1", "episodes=8", "wandb.mode=offline")
    lengths = np.diff([0, *(row.env_steps for row in run.scores())])
    rows = [json.loads(line) for line in (tmp_path / "info.jsonl").read_text().splitlines()]
    assert [row["info/age"] for row in rows] == list(lengths)
    assert [row["info_mean/age"] for row in rows] == list((lengths + 1) / 2)
    assert [row["score/success_rate"] for row in rows] == list(lengths == 7)
    assert rows[0]["info/costs.fuel"] == 2
    assert "info/name" not in rows[0]
    assert run.summary["updates"] > 0
    assert [row["info/age"] for row in logged(run.path)[0].history if "episode" in row] == list(lengths)
    assert "success " in capsys.readouterr().out


def test_reserved_info_keys_are_dropped():
    env = make_env("env=tests.tasks:Kinds-v0")
    env.reset()
    info = env.step(np.zeros((1, 2)))[3][0]
    assert info["age"] == 1
    assert "invalid" not in info
    env.close()


def test_frame_stack_resets_between_episodes():
    def scene():
        return wrappers.TimeLimit(wrappers.GymScene("Kinds-v0", 3), 6)

    plain, stacked = scene(), wrappers.FrameStack(scene(), 3)
    histories = [[np.zeros(3), np.zeros(3), obs] for obs in plain.reset(1)]
    assert np.array_equal(stacked.reset(1), np.reshape(histories, (3, 9)))
    for _ in range(20):
        single, step = plain.step(np.zeros((3, 2))), stacked.step(np.zeros((3, 2)))
        for agent, history in enumerate(histories):
            assert np.array_equal(step.final_obs[agent], np.ravel([*history[-2:], single.final_obs[agent]]))
            history += [np.zeros(3)] * (2 * single.done[agent]) + [single.obs[agent]]
            assert np.array_equal(step.obs[agent], np.ravel(history[-3:]))


@pytest.mark.slow
def test_frame_stack_resumes_and_exports(tmp_path, capsys):
    run = train_and_check_resume(tmp_path, *tiny("ppo"), "env.frame_stack=3")
    policy, exported = load_policy(run), load_policy(export(run, tmp_path / "p.onnx"))
    assert run.summary["features"] == "derived"
    assert "last 3 observations" in capsys.readouterr().out
    env_args = ["env=reacher20", "env.num_agents=3", "env.max_episode_steps=20", "env.goal_size=22"]
    expected = evaluate(policy, episodes=2, seed=5)
    assert evaluate(exported, *env_args, episodes=2, seed=5).scores == pytest.approx(expected.scores)
    unstacked = make_env(*env_args, "seed=5")  # here the policy keeps the frames itself
    assert evaluate_policy(policy, unstacked, 6)[0] == pytest.approx(expected.mean, abs=1e-5)
    with pytest.raises(UserError, match="sees 3 observations at once"):
        policy(np.zeros(33))
    assert configure(f"init_from={run.path}").env.frame_stack == 3


def test_plain_sb3_with_discrete_actions():
    env_args = ["env=tests.tasks:Kinds-v0", "+env.kwargs.kind=matrix"]
    model = sb3.A2C("MlpPolicy", make_env(*env_args)).learn(10)
    assert len(evaluate(model, *env_args, episodes=2).scores) == 2


def test_wrapper_discretizes_simulator_actions(tmp_path):
    run = train_run(tmp_path, *tiny("a2c"), "env.wrappers=[tests.tasks.Nudges]", "episodes=1")
    nudges = Nudges(gymnasium.make("sb3_control/Reacher-v0"))
    possible = [nudges.action(action).tolist() for action in range(4)]
    assert load_policy(run, trust=True)(np.zeros(33)).tolist() in possible


ZEROS = tasks.Broken.ZEROS


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"first": ZEROS}, r"reset must return \(observation, info\), but returns an array of shape \(3,\)"),
        ({"first": (np.zeros(5), {})}, r"in reset, the observation is an array of shape \(5,\).* \(3,\)"),
        ({"first": (None, {})}, "in reset, the observation is None"),
        ({"later": (0.5, 0, False, False, {})}, "in step, the observation is 0.5"),
        ({"later": (ZEROS, None, False, False, {})}, "the reward must be one value, but is None"),
        ({"later": (ZEROS, ZEROS, False, False, {})}, "the reward must be one value"),
        ({"later": (ZEROS, 0, [0, 1], False, {})}, "terminated must be one value"),
        ({"later": (ZEROS, 0, False, False, None)}, "the info of step must be a dict"),
        ({"observation_space": Dict(a=tasks.VECTOR)}, r"declares the keys \['a'\]"),
        ({"observation_space": None}, "its observation_space is nothing"),
        ({"observation_space": Box(0, 255, (4, 8, 8, 3), np.uint8)}, "Use env.frame_stack"),
        ({"observation_space": Text(5)}, "Only a fixed count of numbers"),
        ({"observation_space": Sequence(tasks.VECTOR)}, "Only a fixed count of numbers"),
        ({"action_space": Box(-np.inf, np.inf, (2,))}, "finite bounds"),
        ({"action_space": Dict(a=tasks.VECTOR)}, "Only a Box, Discrete"),
        ({"action_space": Box(0, np.array([0, 1], np.float32))}, "low equals its high"),
    ],
)
def test_api_violation_gives_short_error(arguments, message, tmp_path):
    with pytest.raises(UserError, match=message) as refusal:
        train_run(tmp_path, *QUIET, "episodes=1", "algo.buffer_size=9", env=lambda: tasks.Broken(**arguments))
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["env=tests.tasks:OldGym-v0"], r"OldGym-v0 breaks .* `def reset\(self, \*, seed=None"),
        (["env=tests.tasks:FourValues-v0"], r"step must return \(observation, .* a tuple of 4 values"),
        (["env=CartPole-v1", "algo=td3"], r"TD3 needs continuous actions.* algo=ppo"),
        (["env=dm_control/cartpole-balance-v0"], "env=shimmy:dm_control/cartpole-balance-v0"),
        (["env=Mine-v0"], "env=MODULE:ID, such as env=task:Mine-v0"),
        (["env=task.py:Mine-v0"], "env=task:Mine-v0"),
        (["env=tests.tasks:Toy"], r'must run gymnasium.register\("Toy"'),
    ],
)
def test_unusable_env_names_remedy(overrides, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "task.py").write_text('gymnasium.register("Mine-v0", Mine)')
    with pytest.raises(UserError, match=message):
        train_run(tmp_path / "run", *overrides, *QUIET)


def test_each_agent_needs_its_own_env(tmp_path):
    env = tasks.Toy()
    with pytest.raises(UserError, match="the same env at every call"):
        train_run(tmp_path, *QUIET, "env.num_agents=2", env=lambda: env)


def test_endless_env_suggests_time_limit(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(scores, "LONG_EPISODE", 10)
    monkeypatch.setattr(episodes, "ENDLESS_EPISODE", 30)
    run = train_run(tmp_path, *toy("a2c", name="Endless"), "max_env_steps=40")
    assert capsys.readouterr().out.count("set env.max_episode_steps=N") == 2  # on the way, and at the end
    policy = load_policy(run, trust=True)
    with pytest.raises(UserError, match="max_episode_steps"):
        evaluate(policy)
    assert evaluate(policy, "env.max_episode_steps=50", episodes=1).scores == [0]


def test_unrenderable_env_plays_without_window(monkeypatch, capsys):
    monkeypatch.setattr(wrappers.Window, "available", lambda: True)
    result = evaluate(lambda obs: obs[:, :2], "env=tests.tasks:Kinds-v0", render=True, episodes=1)
    assert len(result.scores) == 1
    assert "renders no images" in capsys.readouterr().out
    assert evaluate(lambda obs: obs[:, :2], "env=tests.tasks:Gambler-v0", render=True).scores


@pytest.mark.parametrize("backend", ["", "egl"])
def test_headless_mujoco_names_remedy(backend, tmp_path, monkeypatch):
    class Robot(tasks.Toy):
        __module__ = "gymnasium.envs.mujoco.robot"
        render_mode = "rgb_array"

        def render(self):
            raise RuntimeError("gladLoadGL error")

    monkeypatch.setattr("sb3_control.wrappers.gym.scene.has_display", lambda: False)
    monkeypatch.setenv("MUJOCO_GL", backend)
    with pytest.raises(UserError, match="set MUJOCO_GL=egl"):
        evaluate(lambda obs: obs[:, :2], env=Robot, video=tmp_path / "a.gif")
