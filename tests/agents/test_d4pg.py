"""D4PG's categorical critic."""

import pytest
import torch

from sb3_control import agents
from sb3_control.agents.policies import project_distribution
from sb3_control.errors import UserError
from tests.agents.models import build, weights

ATOMS = torch.tensor([0.0, 1.0, 2.0, 3.0])
PROBS = torch.tensor([[0.1, 0.2, 0.3, 0.4]])


@pytest.mark.parametrize(
    ("reward", "discount", "expected"),
    [
        # The atoms land on 0.25, 0.75, 1.25 and 1.75, and each gives its nearer neighbor three quarters.
        (0.25, 0.5, [0.075 + 0.05, 0.025 + 0.15 + 0.225 + 0.1, 0.075 + 0.3, 0]),
        (0, 1, [0.1, 0.2, 0.3, 0.4]),  # exactly on the atoms
        (1.5, 1, [0, 0.05, 0.05 + 0.1, 0.1 + 0.3 + 0.4]),  # past the last
        (-9, 1, [1, 0, 0, 0]),
        (2.4, 0, [0, 0, 0.6, 0.4]),  # a termination
    ],
)
def test_projection_worked_examples(reward, discount, expected):
    assert project_distribution(reward + discount * ATOMS[None], PROBS, ATOMS)[0].tolist() == pytest.approx(
        expected
    )


def test_projection_keeps_mass_and_mean():
    torch.manual_seed(0)
    atoms, probs, returns = (
        torch.linspace(-3, 7, 51),
        torch.rand(99, 51).softmax(1),
        torch.rand(99, 51) * 10 - 3,
    )
    projected = project_distribution(returns, probs, atoms)
    torch.testing.assert_close(projected.sum(1), torch.ones(99))
    torch.testing.assert_close(projected @ atoms, (probs * returns).sum(1))


@pytest.mark.parametrize("reward", [0.001, -50.0])
@pytest.mark.parametrize("critics", [1, 2])
def test_critic_learns_any_reward_scale(reward, critics):
    settings = ["algo.gamma=0.5", "algo.tau=0.5", "algo.learning_rate=0.01", "algo.learning_starts=99"]
    model = build("d4pg", *settings, f"algo.policy_kwargs.n_critics={critics}", steps=60)
    model.replay_buffer.rewards[:] = reward
    model.train(80, 16)
    batch = model.replay_buffer.sample(16)
    for value in model.critic(batch.observations, batch.actions):
        assert value.mean().item() == pytest.approx(2 * reward, rel=0.03)
    assert model.critic_target.atoms.equal(model.critic.atoms)


def test_support_widens_fast_shrinks_slowly():
    critic, discounts = build("d4pg").critic, torch.tensor([0.9, 0.0])
    critic.cover(torch.tensor([10.0, -1.0]), discounts)
    assert critic.atoms[[0, -1]].tolist() == pytest.approx([-1, 100])
    critic.cover(torch.tensor([1.0, -1.0]), discounts)
    assert 99 < critic.atoms[-1] < 100


def test_standalone_save_and_load(tmp_path):
    shape = {"net_arch": [8], "n_atoms": 7}
    model = agents.D4PG("MlpPolicy", "Pendulum-v1", learning_starts=20, policy_kwargs=shape)
    model.learn(40).save(tmp_path / "model")
    loaded = agents.D4PG.load(tmp_path / "model")
    assert weights(loaded.policy).equal(weights(model.policy))
    assert loaded.critic.atoms[0] < -1


@pytest.mark.parametrize("atoms", [1, 2.5, 10**9])
def test_invalid_n_atoms_is_refused(atoms):
    with pytest.raises(UserError, match="n_atoms"):
        build("d4pg", f"algo.policy_kwargs.n_atoms={atoms}")
