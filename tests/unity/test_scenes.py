"""Storage, resuming, fixed policies and errors for each kind of Unity scene."""

import gymnasium
import numpy as np
import onnx
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from stable_baselines3 import PPO

from sb3_control import configure, evaluate, export_policy, fit, load_policy, open_run
from sb3_control.errors import UserError
from sb3_control.policy.export_onnx import PORTABLE_OPERATORS
from sb3_control.wrappers import UnityScene
from tests.helpers import QUIET, same_weights, timeless
from tests.players import make_player
from tests.players.academy import Academy, as_observed
from tests.unity.scenes import for_unity, scene, train

SMALL = ["algo.learning_starts=32", "algo.batch_size=8", "algo.buffer_size=400"]


@pytest.mark.parametrize(
    "quirks",
    [
        {"package": "2.3.0"},
        {"package": "2.3.0", "floats": True, "stacked": True},
        {"floats": True, "grey": True},
        {"grey": True, "stacked": True},
    ],
    ids=str,
)
def test_camera_is_channels_first(tmp_path, quirks):
    quirks |= {"game": "camera", "areas": 2}
    with UnityScene(make_player(tmp_path, "academy", **quirks), log_file=tmp_path / "log") as camera:
        seen = camera.agent_spec.split(camera.reset())["obs_0"]
    academy = Academy(quirks, seed=0)
    academy.reset()
    expected = [as_observed(row["sensors"][0], quirks) for row in academy.report()["Lookout?team=0"]]
    np.testing.assert_allclose(seen, expected, atol=1e-6)
    assert "-nographics" not in (tmp_path / "log").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["sac", "d4pg", "trpo"])
def test_other_algorithms_accept_cameras(tmp_path, algo):
    settings = [f"algo={algo}", *(["algo.n_steps=8"] if algo == "trpo" else SMALL), "episodes=1"]
    run = train(tmp_path, "steering", *settings, areas=4, grey=True)
    run = fit(f"resume={run.path}", "episodes=2", "trust=true")
    assert run.summary["updates"]
    assert {node.op_type for node in onnx.load(for_unity(run)).graph.node} <= PORTABLE_OPERATORS
    if algo != "trpo":
        replay = np.load(run.checkpoints()[0] / "replay.npz")
        assert replay["observations_pixels"].dtype == np.uint8
        assert replay["observations_floats"].shape[1] == 2
        assert set(np.unique(replay["observations_pixels"])) == {0, 64, 237}


@pytest.mark.slow
def test_branch_of_size_one(tmp_path):
    run = train(tmp_path, "idle_branch", "algo=sac", *SMALL, "episodes=1")
    model = for_unity(run)
    assert "discrete_actions" in [output.name for output in onnx.load(model).graph.output]
    assert evaluate(load_policy(model), *scene(tmp_path, "idle_branch"), episodes=1).scores


@pytest.mark.slow
@pytest.mark.parametrize(
    ("game", "overrides", "message"),
    [
        ("hybrid", ["algo=td3"], "TD3 cannot take hybrid actions.*algo=ppo"),
        ("hybrid", ["algo=trpo"], "algo=ppo"),
        ("memory", ["algo=td3", "net.memory=8"], "cannot train a memory. algo=ppo"),
        ("steering", ["algo=sac", "algo.buffer_size=2000000000"], r"buffer_size=\d+ would fit"),
        ("several", ["env.curriculum=[{a:1,until:1}]"], "Set env.behavior"),
        ("several", ["+behaviors.Walker.seed=2"], "all behaviors share seed"),
        ("several", ["+behaviors.Walker.net.extractor=a.B"], "names code"),
    ],
)
def test_unsupported_settings_fail_early(tmp_path, game, overrides, message):
    with pytest.raises(UserError, match=message):
        train(tmp_path, game, *overrides, areas=4)
    assert not list(tmp_path.glob("run/**/*.pt"))


@pytest.mark.slow
def test_self_play_needs_two_teams(tmp_path):
    with pytest.raises(UserError, match="needs two teams"):
        train(tmp_path, "hybrid", "selfplay.enabled=true", areas=4)


@pytest.mark.slow
def test_asymmetric_self_play_resumes(tmp_path):
    settings = ["selfplay.enabled=true", "selfplay.save_steps=300", "env.players=2", "max_env_steps=1500"]
    run = train(tmp_path, "duel", *settings)
    before = {name: open_run(path).summary["elo"] for name, path in run.behaviors().items()}
    fit(f"resume={run.path}", "max_env_steps=2500", "trust=true")
    for name, path in run.behaviors().items():
        part = open_run(path)
        ratings = [row["selfplay/elo"] for row in part.info()]
        assert part.summary["env_steps"] >= 2500
        assert before[name] != 1200
        assert np.abs(np.diff(ratings[2:])).max() < 150
    with pytest.raises(UserError, match="Give behavior= one of: Keeper, Kicker"):
        load_policy(run)
    with pytest.raises(UserError, match="together with others"):
        fit(f"resume={path}", "max_env_steps=9000", "trust=true")


def test_recurrent_hybrid_mlagents_model(reference_data):
    import onnxruntime

    path = reference_data / "mlagents/hybrid0vis8vec_2c_2_3d_v2_0.onnx"
    policy, session, rng = load_policy(path), onnxruntime.InferenceSession(path), np.random.default_rng(0)
    masks, memory, state = np.float32([[1, 0, 0, 0, 1]] * 3), np.zeros((3, 1, 128), np.float32), None
    for _ in range(3):
        obs = rng.normal(size=(3, 8)).astype(np.float32)
        (memory,) = session.run(
            ["recurrent_out"], {"obs_0": obs, "action_masks": masks, "recurrent_in": memory}
        )
        actions, state = policy.predict(obs, state, action_masks=masks)
        np.testing.assert_allclose(state.memory, memory[:, 0], atol=1e-6)
        assert actions.shape == (3, 4)
        assert (actions[:, 2:] == [0, 2]).all()


class Recall(gymnasium.Env):
    """Env whose first image shows a cue, which must be named three steps later."""

    observation_space = Dict({"age": Box(0, 4, (1,)), "view": Box(0, 255, (6, 7, 3), np.uint8)})
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.age = self.np_random.integers(2), 0
        return self.observe(), {}

    def observe(self):
        view = np.zeros((6, 7, 3), np.uint8)
        view[1:3, 4 * self.cue : 4 * self.cue + 3, 1] = 255 * (self.age == 0)
        return {"age": np.float32([self.age]), "view": view}

    def step(self, action):
        self.age += 1
        return self.observe(), float(self.age == 4 and action == self.cue), self.age == 4, False, {}


@pytest.mark.slow
def test_recurrent_image_policy_resumes_exactly(tmp_path):
    def run_for(steps, name, *more):
        settings = ["algo=ppo", "net.memory=16", "env.num_agents=15", "algo.n_steps=33", *QUIET, *more]
        return fit(*settings, f"max_env_steps={steps}", env=Recall, run_dir=tmp_path / name)

    whole, resumed = run_for(5000, "whole"), run_for(2000, "parts")
    resumed = fit(f"resume={resumed.path}", "max_env_steps=5000", env=Recall)
    assert same_weights(whole, resumed)
    assert timeless(whole) == timeless(resumed)
    for source in (whole, export_policy(whole, tmp_path / "a.onnx")):
        assert evaluate(load_policy(source), env=Recall, episodes=20).mean == 1
    with pytest.raises(UserError, match="memory"):
        export_policy(whole, tmp_path / "a.zip")
    assert configure(f"init_from={whole.path}", env=Recall).net.memory == 16


def test_cnn_policy_image_layout():
    class View(gymnasium.Env):
        observation_space, action_space = Box(0, 255, (40, 44, 3), np.uint8), Box(-1, 1, (1,))
        image = np.random.default_rng(0).integers(256, size=(40, 44, 3), dtype=np.uint8)

        def reset(self, *, seed=None, options=None):
            return self.image, {}

        def step(self, action):
            return self.image, float(action[0]), True, False, {}

    model = PPO("CnnPolicy", View(), n_steps=2, batch_size=2)
    expected = model.predict(View.image, deterministic=True)[0][0]
    assert evaluate(model, env=View, episodes=1).mean == pytest.approx(expected, abs=1e-7)
