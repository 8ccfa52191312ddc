"""The algorithms, their options, noise and normalization."""

import copy

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from sb3_control import agents, wrappers
from sb3_control.agents.checkpoint import policy_state
from sb3_control.agents.noise import BatchNoise
from sb3_control.agents.normalize import EPSILON, Normalizer
from sb3_control.config.schema import Noise, Normalize, Schedule
from sb3_control.errors import UserError
from sb3_control.policy.sb3_model import load_model
from tests.agents.models import build, kinds, weights
from tests.helpers import ALGOS, ON_POLICY

BATCH_NORM = ["net.norm=batch", "net.norm_layers=[1]", "net.action_layer=2"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "overrides"),
    [
        ("ddpg", []),
        ("ddpg", [*BATCH_NORM, "net.norm_position=after", "net.activation=tanh"]),
        ("td3", ["algo.n_steps=3"]),
        ("sac", []),
        ("sac", ["algo.use_sde=true", "algo.ent_coef=0.2"]),
    ],
)
def test_updates_match_sb3(algo, overrides):
    ours, theirs = (build(algo, *overrides, steps=90) for _ in range(2))
    before = weights(ours.policy)
    assert type(ours).train is not getattr(sb3, algo.upper()).train
    for model, train in ((ours, type(ours).train), (theirs, getattr(sb3, algo.upper()).train)):
        np.random.seed(1), torch.manual_seed(1)
        train(model, 6, 32)
    torch.testing.assert_close(weights(ours.policy), weights(theirs.policy), atol=2e-6, rtol=1e-4)
    assert (weights(ours.policy) - before).abs().max() > 1e-3
    for name in ("train/actor_loss", "train/critic_loss", "train/n_updates"):
        assert ours.logger.name_to_value[name] == pytest.approx(theirs.logger.name_to_value[name], rel=1e-4)


@pytest.mark.parametrize("name", ["DDPG", "TD3", "SAC", "PPO", "A2C"])
def test_standalone_classes_match_sb3(name, tmp_path):
    settings = {"n_steps": 16} if name in ("PPO", "A2C") else {"learning_starts": 20, "batch_size": 8}
    settings |= {"batch_size": 8} if name == "PPO" else {}

    def train_with(library, steps):
        shape = {"net_arch": [8, 8]}
        model = getattr(library, name)("MlpPolicy", "Pendulum-v1", seed=3, policy_kwargs=shape, **settings)
        return model.learn(steps)

    ours, theirs = train_with(agents, 48), train_with(sb3, 48)
    torch.testing.assert_close(weights(ours.policy), weights(theirs.policy), atol=2e-5, rtol=1e-3)
    assert (weights(ours.policy) - weights(train_with(sb3, 0).policy)).abs().max() > 1e-3
    ours.save(tmp_path / "model")
    assert weights(type(ours).load(tmp_path / "model").policy).equal(weights(ours.policy))


@pytest.mark.parametrize(
    ("algo", "overrides"), [("ddpg", BATCH_NORM), ("sac", []), ("sac", ["algo.use_sde=true"])]
)
def test_actions_match_sb3(algo, overrides):
    model, actions = build(algo, *overrides, steps=90), []
    model.policy.set_training_mode(False)
    for owner in (type(model), getattr(sb3, algo.upper())):
        np.random.seed(1), torch.manual_seed(1)
        actions.append(owner._sample_action(model, 0, model.action_noise, model.n_envs))
    np.testing.assert_allclose(*actions, atol=1e-6)


def test_gaussian_samples_match_sb3():
    model, draws = build("ppo", "algo.policy_kwargs.log_std_init=-0.7", steps=90), []
    for owner in (type(model.policy), sb3.ppo.MlpPolicy):
        torch.manual_seed(1)
        draws.append(owner.forward(model.policy, torch.as_tensor(model._last_obs)))
    torch.testing.assert_close(*draws)


@pytest.mark.parametrize("algo", ["ddpg", "td3", "sac"])
def test_priorities_follow_td_errors(algo):
    model = build(algo, "replay.prioritized=true", "replay.alpha=1", "algo.n_steps=2", steps=90)
    buffer = model.replay_buffer
    assert len(set(buffer.tree.weights[:90])) > 30
    batch = buffer.sample(1)
    buffer.importance = torch.tensor([[0.25]])
    assert model._critic_loss([batch.rewards + 1, batch.rewards - 3], batch.rewards) == pytest.approx(
        0.25 * (1 + 9)
    )
    assert buffer.tree.weights[buffer.sampled] == pytest.approx(2, rel=1e-4)


def test_net_options_shape_layers():
    shape = [
        "algo.policy_kwargs.net_arch=[32,24,8]",
        "net.critic_arch=[20,10]",
        "net.activation=elu",
        "features=raw",
    ]
    model = build("ddpg", *shape, *BATCH_NORM, "net.norm_position=after", "net.init=fan_in")
    assert kinds(model.actor.mu) == ["Linear", "ELU", "BatchNorm1d", *["Linear", "ELU"] * 2, "Linear", "Tanh"]
    linears = [module for module in model.critic_target.modules() if isinstance(module, nn.Linear)]
    assert [linear.weight.shape for linear in linears] == [(20, 33), (10, 24), (1, 10)]
    assert 0.9 * 33**-0.5 < linears[0].weight.abs().max() <= 33**-0.5
    assert linears[2].weight.abs().max() <= 3e-3
    both = build("ppo", "net.norm=layer", "net.norm_in=critic").policy.mlp_extractor
    assert kinds(both.policy_net) == ["Linear", "Tanh"] * 2
    assert kinds(both.value_net) == ["Linear", "LayerNorm", "Tanh"] * 2


@pytest.mark.parametrize("algo", ["ddpg", "sac", "tqc"])
def test_batch_norm_statistics_reach_targets(algo):
    model = build(algo, *BATCH_NORM, steps=90)
    for source, target in zip(model.critic.named_buffers(), model.critic_target.buffers(), strict=True):
        assert "running" not in source[0] or (source[1].ne(0).all() and torch.equal(source[1], target))
    before = weights(model.policy)
    assert model.predict(np.ones(45, np.float32))[0].shape == (4,)
    model.gradient_steps = 0
    model.learn(30, reset_num_timesteps=False)
    assert torch.equal(before, weights(model.policy))


@pytest.mark.parametrize("statistics", ["running", "batch"])
def test_target_statistics_option(statistics):
    model = build("ddpg", *BATCH_NORM, f"net.target_statistics={statistics}", steps=60)
    assert model.actor_target.training == model.critic_target.training == (statistics == "batch")


@pytest.mark.parametrize("algo", ALGOS)
def test_separate_learning_rates_follow_schedule(algo):
    rates = ["algo.learning_rate=4e-4", "optim.critic_learning_rate=4e-3", "optim.critic_weight_decay=0.1"]
    model = build(algo, *rates, "optim.schedule={kind:linear,final:0,steps:96}", steps=48)
    optimizers = (
        [model.policy.optimizer] if algo in ON_POLICY else [model.actor.optimizer, model.critic.optimizer]
    )
    groups = [group for optimizer in optimizers for group in optimizer.param_groups]
    assert [(group["lr"], group["weight_decay"]) for group in groups] == [(2e-4, 0), (2e-3, 0.1)]


def test_schedules_end_at_their_horizon():
    falling = Schedule(kind="exponential", final=0.01, steps=100)
    assert [falling.factor(steps) for steps in (0, 50, 100, 900)] == pytest.approx([1, 0.1, 0.01, 0.01])
    assert Schedule().factor(10**9) == 1


@pytest.mark.parametrize("algo", ["ddpg", "td3", "d4pg"])
def test_saturation_penalty_shrinks_actions(algo):
    def largest_action(penalty):
        model = build(algo, f"optim.saturation_penalty={penalty}", "algo.learning_rate=0.01", steps=60)
        model.actor.mu[-2].bias.data.fill_(5)
        model.train(60, 16)
        return model.actor(torch.as_tensor(model._last_obs)).abs().mean()

    assert largest_action(1) < 0.5 < 0.9 < largest_action(0)


def test_auto_priorities_need_our_update():
    buffer = build("tqc", "replay.prioritized=auto", steps=60).replay_buffer
    assert set(buffer.tree.weights) <= {0, 1}
    buffer = build("sac", "replay.prioritized=auto", steps=60).replay_buffer
    assert len(set(buffer.tree.weights)) > 10


def test_gradients_are_clipped():
    model = build("sac", "optim.max_grad_norm=1e-3", steps=60)
    for network in (model.actor, model.critic):
        assert nn.utils.get_total_norm([p.grad for p in network.parameters()]) == pytest.approx(
            1e-3, rel=0.01
        )


@pytest.mark.parametrize("algo", ["ddpg", "sac"])
def test_target_update_interval(algo):
    model, seen = build(algo, "algo.target_update_interval=5", steps=60), set()
    for _ in range(20):
        model.train(1, 8)
        seen.add(weights(model.critic_target).sum().item())
    assert len(seen) in (4, 5)


def test_ou_noise_independence_and_decay():
    np.random.seed(0)
    noise = BatchNoise(Noise(kind="ou", sigma=0.2, theta=0.15), 20, 4)
    series = np.array([noise() for _ in range(5000)])[:, :, 0]
    assert np.abs(np.corrcoef(series.T) - np.eye(20)).max() < 0.15
    assert np.mean(series[1:] * series[:-1]) / series.var() == pytest.approx(0.85, abs=0.02)
    noise.reset(indices=[3])
    assert (noise.state == 0).all(axis=1).tolist() == [agent == 3 for agent in range(20)]
    fading = BatchNoise(
        Noise(kind="gaussian", sigma=1, schedule=Schedule(kind="linear", final=0.2, steps=4000)), 2000, 4
    )
    assert [fading().std() for _ in range(4)] == pytest.approx([1, 0.6, 0.2, 0.2], rel=0.05)


def test_normalizer_matches_sb3():
    ours = Normalizer(
        wrappers.SceneVecEnv(wrappers.ReacherScene(5, 20)), Normalize(obs=True, reward=True), 0.9
    )
    theirs = VecNormalize(wrappers.SceneVecEnv(wrappers.ReacherScene(5, 20)), gamma=0.9, epsilon=EPSILON)
    for env in (ours, theirs):
        env.seed(0), env.reset()
    for action in np.random.default_rng(0).uniform(-1, 1, (50, 5, 4)):
        for mine, reference in zip(ours.step(action)[:2], theirs.step(action)[:2], strict=True):
            np.testing.assert_allclose(mine, reference, atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("algo", ALGOS)
def test_saved_policy_matches_training(algo):
    options = ["net.norm=layer"] if algo in ON_POLICY else BATCH_NORM
    model = build(algo, *options, "normalize.obs=true", "net.activation=silu", steps=90)
    frozen = load_model(model.config, copy.deepcopy(policy_state(model)))
    expected = model.predict(model._last_obs, deterministic=True)[0]
    np.testing.assert_allclose(
        frozen.predict(model.env.unwrapped.last_step.obs, deterministic=True)[0], expected, atol=1e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "override", "message"),
    [
        ("ddpg", "+algo.use_sde=true", "DDPG has no option algo.use_sde"),
        ("ppo", "+algo.learning_rat=1", "Did you mean learning_rate"),
        ("ppo", "+algo.policy_kwargs.n_critics=2", "no option algo.policy_kwargs.n_critics"),
        ("ppo", "algo.batch_size=1", "refuses these settings"),
        ("tqc", "replay.prioritized=true", "cannot honor replay.prioritized"),
        ("tqc", "algo.target_update_interval=2", "only if it divides"),
        ("sac", "algo._target_=pathlib.Path", "no on- or off-policy algorithm"),
        ("sac", "device=cuda:99", "no device"),
    ],
)
def test_unsupported_options_are_refused(algo, override, message):
    with pytest.raises(UserError, match=message):
        build(algo, override)
