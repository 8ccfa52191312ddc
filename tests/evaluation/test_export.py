import numpy as np
import pytest
import stable_baselines3

from sb3_control import export
from sb3_control.config.resolve import parse
from sb3_control.errors import UserError
from sb3_control.policy.load_onnx import load_onnx
from sb3_control.policy.sb3_model import load_model
from tests.helpers import ALGOS, pendulum, train_run


@pytest.mark.slow
@pytest.mark.parametrize("algo", ALGOS)
def test_onnx_matches_deterministic_policy(trained, play, tmp_path, algo):
    run, rng = trained(algo), np.random.default_rng(5)
    export.main([f"run_dir={run.path}", f"out={tmp_path / 'p.onnx'}"])
    obs = rng.normal(0, 5, (1000, 33)).astype(np.float32)
    obs[:100] *= rng.choice([0, 1, 1e6], (100, 33))
    expected = load_model(parse(run.config()), run.policy("best")).predict(obs, deterministic=True)[0]
    np.testing.assert_allclose(load_onnx(tmp_path / "p.onnx")(obs), expected, atol=1e-5)
    env = ["env=reacher20", "env.num_agents=3", "env.max_episode_steps=20", "env.goal_size=22"]
    assert play(f"policy={tmp_path / 'p.onnx'}", *env)["mean"] == pytest.approx(
        play(f"run_dir={run.path}")["mean"], abs=0.01
    )


@pytest.mark.parametrize(
    ("algo", "option"),
    [("ppo", "algo.use_sde=true"), ("sac", "algo.use_sde=true"), ("ddpg", "net.norm=batch")],
)
def test_exports_respect_action_bounds(tmp_path, algo, option):
    run = train_run(tmp_path / "run", *pendulum(algo), option, "episodes=2")
    for name in ("p.onnx", "p.zip"):
        export.main([f"run_dir={run.path}", f"out={tmp_path / name}"])
    obs = np.random.default_rng(0).normal(size=(50, 3)).astype(np.float32)
    model = getattr(stable_baselines3, algo.upper()).load(tmp_path / "p.zip")
    np.testing.assert_allclose(
        load_onnx(tmp_path / "p.onnx")(obs), model.predict(obs, deterministic=True)[0], atol=1e-5
    )
    assert model.action_space.high == 2


def test_mismatched_export_is_not_written(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "sb3_control.policy.inference.InferenceModel.forward", lambda self, obs: (obs[:, :4] * 0,)
    )
    with pytest.raises(UserError, match="was not written"):
        export.main([f"run_dir={trained().path}", f"out={tmp_path}/p.onnx"])
    assert not list(tmp_path.iterdir())
