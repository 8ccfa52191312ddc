"""The fast paths give the same results as SB3 and torch."""

import numpy as np
import pytest
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from torch import nn

from sb3_control.agents.fast_inference import ArrayChain, Chain, can_sample
from tests.agents.models import build

LOCALS = ("obs_tensor", "actions", "clipped_actions", "values", "log_probs", "new_obs", "rewards", "dones")
STORED = ("observations", "actions", "rewards", "episode_starts", "values", "log_probs", "advantages")


class Recorder(BaseCallback):
    def __init__(self, steps=99):
        super().__init__()
        self.steps, self.seen = steps, []

    def _on_step(self):
        self.seen.append({name: np.array(self.locals[name].tolist()) for name in LOCALS})
        self.seen[-1] |= {"n_steps": self.locals["n_steps"], "num_timesteps": self.num_timesteps}
        return len(self.seen) < self.steps


def collect_rollout(collect, overrides, recorder):
    model = build("ppo", "algo.n_steps=48", "normalize.obs=true", "normalize.reward=true", *overrides)
    _, callback = model._setup_learn(1000, recorder)
    return model, (collect or type(model).collect_rollouts)(
        model, model.env, callback, model.rollout_buffer, 48
    )


@pytest.mark.slow
@pytest.mark.parametrize("overrides", [[], ["env=crawler", "env.goal_size=null", "env.max_episode_steps=7"]])
def test_rollout_and_locals_match_sb3(overrides):
    recorders = Recorder(), Recorder()
    ours, _ = collect_rollout(None, overrides, recorders[0])
    theirs, _ = collect_rollout(OnPolicyAlgorithm.collect_rollouts, overrides, recorders[1])
    assert can_sample(ours.policy)
    assert ours.rollout_buffer.full
    assert ours.rollout_buffer.episode_starts[1:].any()
    for name in STORED:
        stored = (getattr(model.rollout_buffer, name) for model in (ours, theirs))
        np.testing.assert_allclose(*stored, atol=2e-3, err_msg=name)
    assert [info["l"] for info in ours.ep_info_buffer] == [info["l"] for info in theirs.ep_info_buffer]
    for mine, reference in zip(recorders[0].seen, recorders[1].seen, strict=True):
        for name in mine:
            np.testing.assert_allclose(mine[name], reference[name], atol=2e-3, err_msg=name)


def test_callback_stops_rollout():
    model, is_complete = collect_rollout(None, [], Recorder(steps=5))
    assert not is_complete
    assert model.num_timesteps == 15


def test_chain_matches_hooked_modules():
    layers = [nn.Linear(3, 4), nn.LayerNorm(4), nn.SiLU(), nn.Linear(4, 4), nn.ReLU(), nn.ELU(), nn.Tanh()]
    network = nn.Sequential(*layers)
    layers[3].register_forward_hook(lambda *seen: seen[-1] + 1)
    assert Chain(network)(torch.eye(3)).equal(network(torch.eye(3)))


@pytest.mark.parametrize("rows", [3, 50_000])
@pytest.mark.parametrize("unit", [nn.SiLU(), nn.ReLU(), nn.ELU(0.5), nn.GELU(), nn.Linear(9, 9, bias=False)])
def test_array_chain_tracks_weight_changes(unit, rows):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(5, 9), nn.LayerNorm(9), unit, nn.Linear(9, 2), nn.Tanh())
    chain, obs = ArrayChain(torch.device("cpu"), network), 3 * torch.randn(rows, 5)
    for change in (
        lambda weight: weight.data.add_(0.1),
        lambda weight: setattr(weight, "data", -weight.data),
    ):
        np.testing.assert_allclose(chain(obs.double().numpy()), network(obs).detach(), atol=1e-5)
        for weight in network.parameters():
            change(weight)
    np.testing.assert_allclose(chain(obs.numpy()), network(obs).detach(), atol=1e-5)
    network[0].bias.data[0] = np.nan
    assert np.isnan(chain(obs.numpy())).all()
