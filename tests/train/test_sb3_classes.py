"""SB3's algorithms, policies, buffers and saved models, each taken from training to an export."""

import functools

import gymnasium
import numpy as np
import pytest
import sb3_contrib
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.vec_env import VecEnvWrapper, VecNormalize

from sb3_control import compare_runs, configure, diagnose_run, evaluate, export_policy, fit, load_policy
from sb3_control.config.overrides import rewrite
from sb3_control.errors import UserError
from tests import sb3_classes as user
from tests.helpers import QUIET, same_weights, timeless
from tests.unity.scenes import for_unity, train

pytestmark = pytest.mark.slow

ON = ["algo=ppo", "algo.n_steps=8", "algo.batch_size=8", "algo.n_epochs=1"]
OFF = ["algo.learning_starts=24", "algo.batch_size=8", "algo.buffer_size=100"]
DQN = [*OFF, "algo.target_update_interval=14"]
PARTS = {"net.extractor": user.PartsExtractor}
RECURRENT = [
    "algo._target_=sb3_contrib.RecurrentPPO",
    "algo.policy=MlpLstmPolicy",
    "+algo.policy_kwargs.lstm_hidden_size=4",
]
bits = functools.partial(BitFlippingEnv, 4, max_steps=4)


def short(env_id):
    return functools.partial(gymnasium.make, env_id, max_episode_steps=9)


CASES = {
    "dqn": (short("CartPole-v1"), "algo=dqn", *DQN),
    "dqn masks": (user.Cards, "algo=dqn", *DQN),
    "qrdqn masks parts": (user.Cards, "algo=qrdqn", *DQN, PARTS),
    "crossq": (short("Pendulum-v1"), "algo=crossq", *OFF),
    "nature": (user.LampView, *ON, {"net.extractor": NatureCNN}),
    "cnn stack": (user.LampView, "algo=td3", *OFF, "algo.policy=CnnPolicy", "env.frame_stack=2"),
    "multi input": (user.Lamp, "algo=sac", *OFF, "algo.policy=MultiInputPolicy", "replay.prioritized=true"),
    "parts": (user.Lamp, *ON, PARTS, {"algo.policy_kwargs.optimizer_class": torch.optim.AdamW}),
    "parts memory": (user.Lamp, *ON, PARTS, "net.memory=4", "normalize.obs=true"),
    "policy": (short("Pendulum-v1"), *ON, {"algo.policy": user.TrunkPolicy}),
    "dict policy": (user.Lamp, "algo=a2c", "algo.n_steps=4", "algo.policy=tests.sb3_classes.PartsPolicy"),
    "her": (bits, "algo=dqn", *DQN, "replay.her=true", "algo.replay_buffer_kwargs.copy_info_dict=true"),
    "buffer": (short("Pendulum-v1"), "algo=sac", *OFF, {"algo.replay_buffer_class": user.RecentBuffer}),
    "recurrent": (short("Pendulum-v1"), *ON, *RECURRENT),
    "pettingzoo": (user.Survivors, *ON),
}


@pytest.mark.parametrize("name", CASES)
def test_from_training_to_export(tmp_path, name):
    env, *settings = CASES[name]

    def run_for(steps, folder):
        return fit(
            *settings,
            *QUIET,
            "env.num_agents=2",
            f"max_env_steps={steps}",
            env=env,
            run_dir=tmp_path / folder,
        )

    whole, resumed = run_for(176, "whole"), run_for(80, "parts")
    resumed = fit(f"resume={resumed.path}", "max_env_steps=176", "trust=true", env=env)
    assert whole.summary["updates"]
    assert same_weights(whole, resumed)
    assert timeless(whole) == timeless(resumed)
    exported = export_policy(whole, tmp_path / "policy.onnx", trust=True)
    scores = [
        evaluate(load_policy(each, trust=True), "env.num_agents=2", env=env, seed=1).mean
        for each in (whole, exported)
    ]
    assert scores[0] == pytest.approx(scores[1], rel=1e-3)
    assert diagnose_run(whole).remarks
    assert compare_runs([whole], out=tmp_path / "report")
    again = fit(
        f"init_from={whole.path}", "episodes=1", "trust=true", *QUIET, env=env, run_dir=tmp_path / "again"
    )
    assert again.meta["network"] == whole.meta["network"]


class Watcher(BaseCallback):
    def __init__(self):
        super().__init__()
        self.seen = []

    def _on_training_start(self):
        self.total = self.locals["total_timesteps"]

    def _on_step(self):
        self.seen.append((self.num_timesteps, self.model._current_progress_remaining, self.locals["new_obs"]))
        return True


def test_model_sees_the_envs_spaces(tmp_path):
    watcher = Watcher()
    run = fit(*ON, PARTS, *QUIET, "max_env_steps=16", env=user.Lamp, callback=watcher, run_dir=tmp_path)
    obs = watcher.seen[-1][2]
    assert not run.config()["normalize"]["obs"]
    assert (obs["view"].shape, obs["view"].max(), obs["flip"].shape) == ((1, 3, 36, 40), 200, (1,))
    live, saved = (
        evaluate(each, env=user.Lamp)
        for each in (watcher.model, load_policy(run, checkpoint="last", trust=True))
    )
    assert live.scores
    assert saved.scores


@pytest.mark.parametrize("settings", [ON, ["algo=sac", *OFF]], ids=["ppo", "sac"])
def test_progress_falls_across_a_resume(tmp_path, settings):
    fit(*settings, *QUIET, "max_env_steps=64", "episodes=2", env=short("Pendulum-v1"), run_dir=tmp_path)
    watcher = Watcher()
    fit(f"resume={tmp_path}", "episodes=99", env=short("Pendulum-v1"), callback=watcher)
    assert watcher.total == 64
    assert watcher.seen[0][0] > 16
    for steps, remaining, _ in watcher.seen:
        assert 0 < remaining - (1 - steps / 64) <= 8 / 64 + 1e-9


@pytest.mark.parametrize(
    ("algorithm", "policy", "env", "kwargs"),
    [
        (sb3.PPO, "MlpPolicy", short("Pendulum-v1"), {"n_steps": 32, "gamma": 0.9, "use_sde": True}),
        (sb3.A2C, "MultiInputPolicy", user.Lamp, {}),
        (sb3.A2C, user.TrunkPolicy, short("CartPole-v1"), {}),
        (sb3.SAC, "MlpPolicy", short("Pendulum-v1"), {"policy_kwargs": {"activation_fn": torch.nn.ELU}}),
        (sb3.DDPG, "CnnPolicy", user.LampView, {"buffer_size": 100}),
        (sb3.DQN, "MultiInputPolicy", bits, {"replay_buffer_class": sb3.HerReplayBuffer, "buffer_size": 100}),
        (sb3_contrib.QRDQN, "MlpPolicy", short("FrozenLake-v1"), {}),
    ],
)
def test_zip_acts_as_it_did(tmp_path, algorithm, policy, env, kwargs):
    vec_env = make_vec_env(env, 2)
    keys = {user.Lamp: ["speed"]}.get(env)
    if keys or len(vec_env.observation_space.shape or ()) == 1:
        vec_env = VecNormalize(vec_env, norm_obs_keys=keys, clip_obs=2)
    model = algorithm(policy, vec_env, seed=0, **kwargs).learn(40)
    model.save(tmp_path / "model.zip")
    if isinstance(vec_env, VecNormalize):
        for moments in vec_env.obs_rms.values() if keys else [vec_env.obs_rms]:
            moments.count = 1e9
        vec_env.save(tmp_path / "vecnormalize.pkl")
    start = [f"init_from={tmp_path}/model.zip", "max_env_steps=2", "checkpoint.keep=9", *QUIET]
    with pytest.raises(UserError, match="trust=true"):
        fit(*start, env=env)
    run = fit(*start, "trust=true", env=env, run_dir=tmp_path / "run")
    assert (run.summary["algo"], run.config()["algo"]["gamma"]) == (algorithm.__name__.lower(), model.gamma)
    first, sampler = load_policy(run, checkpoint="step-0", trust=True), env()
    for seed in range(5):
        obs = sampler.reset(seed=seed)[0]
        normalized = vec_env.normalize_obs(obs) if isinstance(vec_env, VecNormalize) else obs
        np.testing.assert_allclose(first(obs), model.predict(normalized, deterministic=True)[0], atol=1e-5)


def test_her_learns_bit_flipping(tmp_path):
    env = functools.partial(BitFlippingEnv, 10, max_steps=10)
    settings = [
        "algo=dqn",
        "replay.her=true",
        "env.num_agents=8",
        "noise.epsilon_steps=4000",
        "algo.gamma=0.9",
    ]
    run = fit(*settings, *QUIET, "max_env_steps=14000", env=env, run_dir=tmp_path)
    assert evaluate(load_policy(run), env=env, episodes=5).info["score/success_rate"] > 0.9


def test_dqn_keeps_to_unitys_masks(tmp_path):
    # The mock player exits if it gets a masked action.
    run = train(tmp_path, "self_play", "algo=dqn", *DQN, "max_env_steps=600", "env.max_restarts=0", areas=4)
    assert "masked" not in run.path.joinpath("train.log").read_text()
    assert for_unity(run).exists()


def test_unity_sensors_reach_an_extractor(tmp_path):
    run = train(tmp_path, "camera", *ON, "algo.policy=MultiInputPolicy", "episodes=1", areas=2)
    assert "NatureCNN" in run.meta["network"]
    assert for_unity(run).exists()


def test_stored_run_keeps_flat_rows(tmp_path):
    flat = {"net.extractor": sb3.common.torch_layers.FlattenExtractor}
    run = fit(*ON, flat, "net.observations=flat", "episodes=1", *QUIET, env=user.Lamp, run_dir=tmp_path)
    config = run.path / "config.yaml"
    config.write_text(config.read_text().replace("  observations: flat\n", ""))
    assert len(fit(f"resume={tmp_path}", "episodes=2", "trust=true", env=user.Lamp).scores()) == 2


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("Pendulum-v1", ["algo=dqn"], "one discrete action"),
        ("CartPole-v1", ["algo=dqn", "experiment=none"], "share of max_env_steps"),
        ("CartPole-v1", ["algo=dqn", "noise.kind=gaussian"], "cannot honor noise.kind"),
        ("Pendulum-v1", ["algo=sac", "replay.her=true"], "needs a goal env"),
        (bits, ["algo=dqn", "replay.her=true", "algo.n_steps=3"], "cannot go with algo.n_steps"),
        ("Pendulum-v1", ["algo=ppo", "algo.policy=MlpPolcy"], "has no MlpPolcy"),
        ("Pendulum-v1", ["algo=ppo", "algo.policy=torch.nn.Linear"], "no subclass of BasePolicy"),
        ("Pendulum-v1", ["algo=ppo", "algo.policy=CnnPolicy"], "only with images"),
        (
            "Pendulum-v1",
            ["algo=ppo", {"algo.policy": user.TrunkPolicy}, "net.memory=4"],
            "cannot honor net.memory",
        ),
        (user.Cards, ["algo=ppo", {"algo.policy": user.PartsPolicy}], "would ignore the env's action masks"),
    ],
)
def test_refused_before_training(tmp_path, env, settings, message):
    with pytest.raises(UserError, match=message):
        fit(*settings, *QUIET, env=env, run_dir=tmp_path / "run")
    assert not list(tmp_path.rglob("*.pt"))


def test_named_classes_need_trust(tmp_path):
    run = fit(
        *ON, {"algo.policy": user.TrunkPolicy}, "episodes=1", *QUIET, env="Pendulum-v1", run_dir=tmp_path
    )
    with pytest.raises(UserError, match=r"algo\.policy=tests"):
        load_policy(run)


class Bare(VecEnvWrapper):
    """Third-party ``VecEnv`` that cannot be seeded, and gives neither final observations nor booleans."""

    def seed(self, seed=None):
        raise NotImplementedError

    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        obs, rewards, dones, infos = self.venv.step_wait()
        return obs, rewards, dones.astype(np.uint8), [{} for _ in infos]


@pytest.mark.parametrize(
    "make",
    [
        lambda: "CartPole-v1",
        lambda: gymnasium.make("CartPole-v1"),
        lambda: Bare(make_vec_env("CartPole-v1", 2)),
        lambda: VecNormalize(make_vec_env("CartPole-v1", 2)),
        lambda: make_vec_env(user.Cards, 2),
    ],
    ids=["id", "instance", "bare", "normalized", "masked"],
)
def test_envs_as_people_hold_them(tmp_path, make):
    env = make()
    run = fit(*ON, "experiment=none", "episodes=2", *QUIET, env=env, run_dir=tmp_path)
    run = fit(f"resume={run.path}", "episodes=3", env=env)
    assert all(row.min == round(row.min) for row in run.scores())  # The rewards are raw.
    assert run.config()["normalize"]["obs"] == isinstance(env, VecNormalize)
    assert evaluate(load_policy(run), env=env, episodes=1).scores


def test_pettingzoo_agents_learn_and_die(tmp_path):
    env = user.Survivors()
    run = fit("algo=ppo", "optim.rollout_size=256", "max_env_steps=2500", *QUIET, env=env, run_dir=tmp_path)
    scores = [row.score for row in run.scores()]
    assert scores == pytest.approx(np.reshape(env.ledger[: 3 * len(scores)], (-1, 3)).mean(axis=1))
    assert scores[0] < 7 < run.summary["final_score"]


def test_sweep_over_ids():
    assert rewrite(["-m", "env=A-v1,b:C-v0"]) == ["-m", "env=gym", "env.id='A-v1','b:C-v0'"]
    with pytest.raises(UserError, match="has both"):
        rewrite(["-m", "env=pendulum,A-v1"])
    assert configure("algo=dqn", env="CartPole-v1").env.id == "CartPole-v1"
