import os
import random
import runpy
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium
import hydra
import numpy as np
import pandas as pd
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from sb3_control import UserError, compare, configure, evaluate, fit, load_policy, make_env, open_run
from tests.helpers import QUIET, ROOT, command, pendulum, same_weights, timeless, tiny
from tests.plugins import Counter

ENV = ["env.num_agents=3", "env.max_episode_steps=20", "env.goal_size=22"]


def test_configure_skips_heavy_imports():
    script = """import sys, sb3_control
assert 'hydra' not in sys.modules
print(sb3_control.configure('algo=ppo').algo.name, {'torch', 'numba', 'wandb'} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True) == "ppo set()\n"


@pytest.mark.slow
def test_default_run_skips_optional_parts(tmp_path):
    script = """import runpy, sys
sys.argv[1:] = ["episodes=1", "console=quiet", f"hydra.run.dir={sys.argv[1]}"]
runpy.run_module("sb3_control", run_name="__main__")
print(*(name for name in sys.modules if name.startswith("sb3_control.")))"""
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path], cwd=ROOT, text=True)
    modules = output.splitlines()[-1].split()
    optional = (
        "unity",
        "course",
        "self_play",
        "imitation",
        "poca",
        "spaces",
        "q_learning",
        "mlagents_checkpoint",
        "report",
        "search",
        "export",
        "load_",
        "trainer_file",
    )
    assert "sb3_control.train.trainer" in modules
    assert len(modules) < 100
    assert [name for name in modules if any(part in name for part in optional)] == []


def test_other_folders_are_no_subpackages():
    with pytest.raises(ImportError):
        __import__("sb3_control.benchmarks")


def test_python_values_match_command_line():
    values = {
        "algo": "ppo",
        "env": "Pendulum-v1",
        "seed": np.int64(3),
        "algo.learning_rate": 1e-5,
        "algo.target_kl": None,
        "algo.policy_kwargs.net_arch": {"pi": (8,), "vf": [4, 4]},
        "env.kwargs": {"g": 2.5},
        "normalize": {"obs": True},
        "wandb.name": "${a} 'b', [c]=1",
        "wandb.group": Path("007"),
    }
    typed = ["algo=ppo", "env=Pendulum-v1", "seed=3", "algo.learning_rate=1e-5", "algo.target_kl=null"]
    typed += ["algo.policy_kwargs.net_arch={pi:[8],vf:[4,4]}", "+env.kwargs.g=2.5", "normalize.obs=true"]
    assert configure(values) == configure(*typed, "wandb.name=${a} 'b', [c]=1", "wandb.group=007")
    assert configure(values).wandb.name == "${a} 'b', [c]=1"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["algo=dppg"], "Did you mean ddpg"),
        ([{"algo.learning_rat": 1}], "Did you mean algo.learning_rate"),
        ([{"net.nrom": "layer"}], "Did you mean net.norm"),
        ([{"episodes": 0}], "greater than"),
        ([["algo=ppo"]], "each its own argument"),
        ([{"callbacks": [Counter()]}], r"fit\(callback="),
        ([{"env.wrappers": [lambda env: env]}], "outside any function"),
        ([configure(), "algo=ppo"], "Give it to configure"),
        (["seed=1", configure()], "only come first"),
        (["seed=1,2"], "several values"),
        (["--multirun"], "Cannot read the argument"),
    ],
)
def test_mistakes_raise_without_exiting(arguments, message):
    with pytest.raises(UserError, match=message) as error:
        fit(*arguments)
    assert not isinstance(error.value, SystemExit)


def test_configure_inside_hydra_app(tmp_path):
    (tmp_path / "theirs.yaml").write_text("answer: 42")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.2"):
        assert configure("algo=sac").algo.name == "sac"
        assert hydra.compose("theirs").answer == 42
        assert str(hydra.version.getbase()) == "1.2"


@pytest.mark.slow
def test_threaded_fit_matches_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = [*tiny("sac"), "episodes=3"]
    command(*settings, "hydra.run.dir=command")
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(fit, *settings), pool.submit(fit, configure(*settings, "seed=5"), {"seed": 0})]
    for run in (future.result() for future in runs):
        assert timeless(run) == timeless(open_run("command"))
        assert same_weights(run, open_run("command"))
        assert run.path.parent.name == "outputs"
        assert run.path.name.endswith("_sac_reacher20")


@pytest.mark.slow
def test_runpy_twice_off_main_thread(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "sb3_control.__main__", raising=False)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["sb3_control", *arguments])
        with ThreadPoolExecutor(1) as pool:
            pool.submit(runpy.run_module, "sb3_control", run_name="__main__").result()
        assert sys.argv[1:] == list(arguments)
        assert "HYDRA_FULL_ERROR" not in os.environ

    run(*tiny(), "episodes=1", f"hydra.run.dir={tmp_path}")
    run(f"resume={tmp_path}", "episodes=2")
    assert len(open_run(tmp_path).scores()) == 2
    with pytest.raises(UserError, match="episodes=0"):
        run("episodes=0")


@pytest.mark.slow
@pytest.mark.parametrize("how", ["signal", "raise"])
def test_interrupt_checkpoints_and_raises(tmp_path, how):
    def interrupt(locals_, _):
        if locals_["self"].num_timesteps == 87:
            (signal.raise_signal if how == "signal" else lambda s: signal.default_int_handler(s, None))(
                signal.SIGINT
            )
        return True

    before = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        fit(*tiny(), "episodes=3", callback=interrupt, run_dir=tmp_path / "interrupted")
    interrupted = open_run(tmp_path / "interrupted")
    assert (interrupted.summary["status"], interrupted.policy("last")["env_steps"]) == ("interrupted", 87)
    assert signal.getsignal(signal.SIGINT) is before
    assert timeless(fit(configure(f"resume={interrupted.path}"))) == timeless(
        fit(*tiny(), "episodes=3", run_dir=tmp_path / "whole")
    )


@pytest.mark.slow
def test_run_tables_and_repr(trained):
    run = open_run(trained().path)
    assert pd.DataFrame(run.scores())["episode"].tolist() == [1, 2, 3, 4, 5]
    assert run.config()["episodes"] == 5
    assert "solved after 5" in repr(run)
    run.summary["backend"] = "<script>"
    assert "data:image/png" in run._repr_html_()
    assert "&lt;script&gt;" in run._repr_html_()


def test_policy_accepts_batches_and_sb3(trained):
    policy, obs = load_policy(trained("sac")), np.random.default_rng(0).normal(size=(5, 33))
    assert policy(obs).shape == (5, 4)
    assert policy(obs[0].tolist()) == pytest.approx(policy(obs)[0], abs=1e-5)
    assert not np.array_equal(policy.predict(obs)[0], policy.predict(obs)[0])
    theirs = evaluate_policy(policy, make_env(*ENV, "env.goal_size=28"), n_eval_episodes=6)[0]
    assert theirs == pytest.approx(evaluate(policy, "env.goal_size=28", episodes=2).mean)
    assert theirs > 0
    with pytest.raises(UserError, match="rows of 33 values"):
        policy(np.ones(45))


def test_evaluate_matches_enjoy(trained, capsys):
    result = evaluate(load_policy(trained()), "env.goal_speed=3", episodes=3, seed=4)
    command(
        f"run_dir={trained().path}", "env.goal_speed=3", "episodes=3", "seed=4", module="sb3_control.enjoy"
    )
    assert f"Mean {result.mean:.3g} over 3 episodes, std {result.std:.2f} among 9" in capsys.readouterr().out
    assert result.std == pytest.approx(np.std(result.returns))
    assert result.std > 0


def test_evaluate_applies_model_normalizer():
    env = VecNormalize(make_env(*pendulum("ppo")))
    model = PPO("MlpPolicy", env, n_steps=64, learning_rate=0.01, seed=0).learn(192)

    def by_hand(normalize):
        return evaluate(
            lambda obs: model.predict(normalize(obs), deterministic=True)[0], *pendulum("ppo")
        ).scores

    assert evaluate(model, *pendulum("ppo")).scores == by_hand(env.normalize_obs) != by_hand(np.asarray)


@pytest.mark.slow
def test_evaluating_in_callback_keeps_weights(tmp_path, trained):
    other = trained("ppo")

    def watch(locals_, _):
        if locals_["self"].num_timesteps % 45 == 0:
            evaluate(locals_["self"], *ENV, episodes=1, deterministic=False)
            evaluate(load_policy(other), episodes=1)
        return True

    evaluated = fit(*tiny("sac"), "episodes=3", callback=watch, run_dir=tmp_path / "watched")
    assert same_weights(evaluated, fit(*tiny("sac"), "episodes=3", run_dir=tmp_path / "alone"))
    before = torch.get_rng_state(), np.random.get_state()[2], random.getstate()
    evaluate(load_policy(other), episodes=1)
    assert before[0].equal(torch.get_rng_state())
    assert before[1:] == (
        np.random.get_state()[2],
        random.getstate(),
    )


@pytest.mark.slow
def test_env_given_as_function(tmp_path, capsys):
    def swing():
        return gymnasium.make("Pendulum-v1", max_episode_steps=10)

    settings = ["algo=a2c", *QUIET, "env.num_agents=2"]
    whole = fit(*settings, "episodes=4", env=swing, run_dir=tmp_path / "whole")
    interrupted = fit(configure(*settings, "episodes=2", env=swing), run_dir=tmp_path / "interrupted")
    assert whole.summary["env"] == "swing"
    assert evaluate(load_policy(interrupted)).mean < 0
    del gymnasium.registry[interrupted.config()["env"]["id"]]  # as in a new process
    with pytest.raises(UserError, match="was a Python function"):
        fit(f"resume={interrupted.path}", "episodes=4")
    assert timeless(fit(f"resume={interrupted.path}", "episodes=4", env=swing)) == timeless(whole)
    assert evaluate(load_policy(interrupted), env=swing).scores == evaluate(load_policy(whole)).scores
    compare.main([f"runs={tmp_path}"])
    assert "2 finished" in capsys.readouterr().out
    with pytest.raises(UserError, match="must return a Gymnasium env"):
        fit(*settings, env=lambda: 3, run_dir=tmp_path / "none")
