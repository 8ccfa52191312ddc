"""Models of other libraries: they act as in their own library, or are refused."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from gymnasium.wrappers import RescaleAction, RescaleObservation, TransformReward
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.evaluation import evaluate_policy
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.monitor import Monitor

from sb3_control import UserError, agents, evaluate, export_policy, fit, load_policy
from sb3_control.policy.load_course_actor import alternative_orders, find_layers, guess_order
from tests.helpers import QUIET


class Steps(gymnasium.Env):
    """Env with ten steps per episode, whose reward is the sum of the action."""

    def __init__(self, observed=None, acted=None):
        self.observation_space = observed or Box(0, 50, (2,))
        self.action_space = acted or Box(20, 60, (1,))

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        self.age = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.age += 1
        return self.observation_space.sample(), self.reward(action), False, self.age == 10, {}

    def reward(self, action):
        return float(np.sum(action))


class Masked(Steps):
    """Only one action is allowed at a time."""

    def action_masks(self):
        sizes = np.ravel(getattr(self.action_space, "nvec", 5))
        return np.concatenate([np.arange(size) == self.age % size for size in sizes])

    def reward(self, action):
        sizes = np.ravel(getattr(self.action_space, "nvec", 5))
        return 1.0 if (action == (self.age - 1) % sizes).all() else -50.0


def saved(model, folder):
    model.save(folder / "model.zip")
    return load_policy(folder / "model.zip", trust=True)


@pytest.mark.parametrize("acted", [Discrete(5), MultiDiscrete([3, 4])])
def test_maskable_ppo(tmp_path, acted):
    env = partial(Masked, acted=acted)
    model = MaskablePPO("MlpPolicy", env())
    assert evaluate_policy(model, Monitor(env()), 2)[0] == 10
    policy = saved(model, tmp_path)
    exported = load_policy(export_policy(tmp_path / "model.zip", tmp_path / "model.onnx", trust=True))
    for each in (model, policy, exported):
        assert evaluate(each, env=env, episodes=2).mean == 10


@pytest.mark.parametrize("wrapper", [RescaleAction, RescaleObservation])
def test_other_bounds_are_refused(tmp_path, wrapper):
    rescaled = lambda: wrapper(Steps(), np.float32(-1), np.float32(1))  # noqa: E731
    policy = saved(SAC("MlpPolicy", rescaled(), buffer_size=1), tmp_path)
    with pytest.raises(UserError, match=wrapper.__name__):
        evaluate(policy, env=Steps)
    assert 200 < evaluate(policy, env=rescaled).mean < 600


IMAGE = Box(0, 255, (40, 36, 3), np.uint8)


@pytest.mark.parametrize(
    ("algorithm", "name", "observed", "acted"),
    [
        (PPO, "CnnPolicy", IMAGE, Box(-1, 1, (2,))),
        (DQN, "CnnPolicy", Box(0, 255, (2, 36, 40), np.uint8), Discrete(3)),
        (SAC, "MultiInputPolicy", Dict(image=IMAGE, speed=Box(-9, 9, (2,))), Box(0, 3, (2,))),
    ],
)
def test_images(tmp_path, algorithm, name, observed, acted):
    env = partial(Steps, observed, acted)
    model = algorithm(name, env(), seed=0, **({} if algorithm is PPO else {"buffer_size": 1}))
    model.observation_space.sample()  # Its generator is then pickled too.
    policy = saved(model, tmp_path)
    exported = load_policy(export_policy(tmp_path / "model.zip", tmp_path / "model.onnx", trust=True))

    def as_sb3(rows):
        return np.array(
            [model.predict(gymnasium.spaces.unflatten(observed, row), deterministic=True)[0] for row in rows]
        )

    expected = evaluate(as_sb3, env=env, episodes=1).mean
    for each in (policy, exported):
        assert evaluate(each, env=env, episodes=1).mean == pytest.approx(expected, abs=1e-4)


class TwoGoals(Steps):
    def reward(self, action):
        return np.float32([1, 10])


def weighted(reward):
    return reward @ [2, 0.5]


def test_vector_reward(tmp_path):
    settings = ["algo=ppo", "algo.n_steps=8", "algo.batch_size=8", "episodes=2", *QUIET]
    scalar = {"env.wrappers": [partial(TransformReward, func=weighted)]}
    run = fit(*settings, scalar, env=TwoGoals, run_dir=tmp_path / "scalar")
    assert [row.score for row in run.scores()] == [70, 70]
    assert evaluate(load_policy(run, trust=True), env=TwoGoals).mean == 70
    with pytest.raises(UserError, match="reward must be one value"):
        fit(*settings, env=TwoGoals, run_dir=tmp_path / "vector")


@pytest.mark.parametrize("name", ["PPO", "A2C", "SAC", "TD3", "DDPG"])
def test_matrix_of_actions(name):
    import stable_baselines3

    small = {"n_steps": 8} if name in ("PPO", "A2C") else {"learning_starts": 5, "buffer_size": 50}
    small |= {"batch_size": 8} if name != "A2C" else {}
    actions = []
    for library in (agents, stable_baselines3):
        env = Steps(Box(-1, 1, (2,)), Box(-1, 2, (2, 2)))
        model = getattr(library, name)("MlpPolicy", env, seed=0, policy_kwargs={"net_arch": [8]}, **small)
        actions.append(model.learn(16).predict(np.ones(2), deterministic=True)[0])
    np.testing.assert_allclose(*actions, atol=1e-3)


def test_activation_on_both_sides_of_a_norm():
    actor = torch.nn.ModuleDict({"bn0": torch.nn.BatchNorm1d(33), "fc1": torch.nn.Linear(33, 8)})
    actor.update({"bn1": torch.nn.BatchNorm1d(8), "fc2": torch.nn.Linear(8, 4)})
    torch.nn.Sequential(*actor.values())(torch.randn(5, 33))
    layers = find_layers(actor.state_dict())
    candidates = set(map(",".join, alternative_orders(guess_order(layers), layers)))
    assert {"bn0,selu,fc1,selu,bn1,selu,fc2,tanh", "bn0,fc1,selu,bn1,selu,fc2,tanh"} <= candidates
