"""Loading and evaluation of policies that other people trained on the real players."""

import json

import numpy as np

ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x: np.maximum(x, 0.01 * x),
    "tanh": np.tanh,
    "linear": lambda x: x,
}


def real_policy(folder, name):
    activations = json.loads((folder / "policies/index.json").read_text())[name]["activations"]
    arrays = dict(np.load(folder / f"policies/{name}.npz"))

    def act(x):
        for layer, activation in enumerate(activations):
            x = ACTIVATIONS[activation](x @ arrays[f"W{layer}"].T + arrays[f"b{layer}"])
        return np.clip(x, -1, 1)

    return act


def play(scene, policy, steps, seed=0):
    """Return each agent's total reward, and the number of agent episodes that ended."""
    obs, total, ends = scene.reset(seed), 0.0, 0
    for _ in range(steps):
        step = scene.step(policy(obs))
        obs, total, ends = step.obs, total + step.reward, ends + step.done.sum()
    return total, ends


def noisy(policy, sigma, rng):
    """Wrap a policy to add Gaussian noise to its actions."""

    def act(obs):
        actions = policy(obs)
        return np.clip(actions + rng.normal(0, sigma, actions.shape), -1, 1)

    return act


def first_returns(scene, policy, steps):
    """Return each agent's reward per 1000 steps, restarts included, and the length of its first episode."""
    obs, total, length = scene.reset(0), 0.0, np.full(scene.num_agents, steps)
    for number in range(1, steps + 1):
        step = scene.step(policy(obs))
        obs, total = step.obs, total + step.reward
        length = np.where(step.done, np.minimum(length, number), length)
    return total * 1000 / steps, length
