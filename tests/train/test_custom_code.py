"""Users' own callbacks, wrappers, networks and algorithms, from training to export."""

import functools
import shutil
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import stable_baselines3 as sb3
from stable_baselines3.common.callbacks import CheckpointCallback

from sb3_control import UserError, configure, evaluate, fit, load_policy, make_env, open_run
from tests import plugins
from tests.helpers import QUIET, command, pendulum, same_weights, timeless, tiny
from tests.players import make_player

CUSTOM_CODE = [
    "env.wrappers=[{_target_:tests.plugins.Bonus,amount:2},gymnasium.wrappers.vector.NormalizeObservation]",
    "net.extractor={_target_:tests.plugins.Encoder,width:7}",
    "callbacks=[{_target_:tests.plugins.Counter}]",
]
YAML = """# @package _global_
env:
  wrappers:
    - {_target_: tests.plugins.Bonus, amount: 2}
    - _target_: gymnasium.wrappers.vector.NormalizeObservation
net:
  extractor: {_target_: tests.plugins.Encoder, width: 7}
callbacks:
  - _target_: tests.plugins.Counter
"""


@pytest.fixture(autouse=True)
def no_calls_yet():
    plugins.CALLS.clear()


def test_yaml_cli_and_python_agree(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/mine.yaml").write_text(YAML)
    values = {
        "env.wrappers": [
            functools.partial(plugins.Bonus, amount=2),
            gymnasium.wrappers.vector.NormalizeObservation,
        ],
        "net.extractor": {"_target_": plugins.Encoder, "width": 7},
        "callbacks": [plugins.Counter],
    }
    from_yaml, from_python = (
        configure("experiment=mine", config_dir=tmp_path),
        configure("experiment=none", values),
    )
    assert from_yaml == configure("experiment=none", *CUSTOM_CODE)
    assert (from_python.net, from_python.callbacks) == (from_yaml.net, from_yaml.callbacks)
    assert from_python.env.wrappers[0] == from_yaml.env.wrappers[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "algo",
    [
        [*tiny("td3"), "algo._target_=tests.plugins.CountingTD3", "net.action_layer=2"],
        [*pendulum("ppo"), "algo._target_=tests.plugins.CountingPPO"],
        tiny("sac"),
    ],
)
def test_custom_code_resumes_and_exports(tmp_path, capsys, algo):
    whole = fit(*algo, *CUSTOM_CODE, "episodes=6", run_dir=tmp_path / "whole")
    counted = plugins.CALLS[-1]
    command(*algo, *CUSTOM_CODE, "episodes=3", f"hydra.run.dir={tmp_path / 'parts'}")
    assert f"run_dir={tmp_path / 'parts'} trust=true" in capsys.readouterr().out
    first = open_run(tmp_path / "parts").policy("last")["weights"]
    parts = fit(f"resume={tmp_path / 'parts'}", "episodes=6", "trust=true")
    assert timeless(parts) == timeless(whole)
    assert same_weights(parts, whole)
    assert (plugins.CALLS[-1].total, plugins.CALLS[-1].n_calls) == (counted.total, counted.n_calls)
    learned = {
        name for name, weight in parts.policy("last")["weights"].items() if not weight.equal(first[name])
    }
    assert {name for name in first if "extractor.layer" in name} <= learned
    for module, option in (("enjoy", "episodes=1"), ("export", f"out={tmp_path / 'p.onnx'}")):
        with pytest.raises(UserError, match=r"tests\.plugins\.Encoder.*trust=true"):
            command(f"run_dir={parts.path}", option, module=f"sb3_control.{module}")
        command(f"run_dir={parts.path}", option, "trust=true", module=f"sb3_control.{module}")
    assert "its actions are within" in capsys.readouterr().out


@pytest.mark.slow
def test_exported_zip_needs_no_extractor(tmp_path):
    run = fit(*tiny(), {"net.extractor": plugins.Encoder}, "episodes=1", run_dir=tmp_path / "run")
    command(f"run_dir={run.path}", f"out={tmp_path}/p.zip", "trust=true", module="sb3_control.export")
    script = """import sys, numpy, stable_baselines3 as sb3
sys.modules['tests'] = None
print(*sb3.DDPG.load('p.zip').predict(numpy.ones(33), deterministic=True)[0])"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert list(map(float, printed.split())) == pytest.approx(
        load_policy(run, trust=True)(np.ones(33)), abs=1e-6
    )


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["built-in", "gymnasium", "api4"])
def test_reward_shaping_keeps_scores(tmp_path, backend):
    settings = pendulum("ddpg") if backend == "gymnasium" else tiny()
    if backend == "api4":
        settings += [
            "env=unity",
            f"env.executable={make_player(tmp_path, backend, lives=[5] * 3)}",
            "env.goal_size=null",
        ]
    settings += ["algo.learning_starts=9999", "episodes=2"]
    plain = fit(*settings, run_dir=tmp_path / "plain")
    shaped = fit(*settings, {"env.wrappers": [plugins.Bonus, plugins.Doubled]}, run_dir=tmp_path / "shaped")
    assert timeless(shaped) == timeless(plain)
    assert shaped.summary["features"] == "raw"
    rewards = [np.load(run.checkpoints()[0] / "replay.npz")["rewards"] for run in (plain, shaped)]
    np.testing.assert_allclose(rewards[1] - rewards[0], 100 * plain.config()["reward_scale"], rtol=1e-5)
    assert timeless(fit(f"resume={shaped.path}", "episodes=3", "trust=true"))[:2] == timeless(plain)


def test_evaluation_keeps_wrappers_and_scores(tmp_path):
    run = fit(
        *pendulum("ppo"), {"env.wrappers": [plugins.Bonus, plugins.Still]}, "episodes=1", run_dir=tmp_path
    )
    zero_policy = evaluate(lambda obs: np.zeros((len(obs), 1)), *pendulum("ppo"))
    assert evaluate(load_policy(run, trust=True)).scores == zero_policy.scores
    assert zero_policy.mean < 0


def test_supported_wrappers_depend_on_env():
    env = make_env("env=pendulum", {"env.wrappers": [plugins.Repeat]})
    env.reset()
    ends = [info["episode"] for _ in range(100) for info in env.step(np.zeros((1, 1)))[3] if info]
    assert [end["l"] for end in ends] == [100]
    assert ends[0]["r"] < 0
    with pytest.raises(
        UserError, match=r"Repeat.*VectorWrapper.*ObservationWrapper, RewardWrapper or ActionW"
    ):
        make_env({"env.wrappers": [plugins.Repeat]})


def test_wrapper_takes_function_argument():
    wrapper = functools.partial(gymnasium.wrappers.TransformReward, func=abs)
    env = make_env("env=pendulum", {"env.wrappers": [wrapper]})
    env.reset()
    assert env.step(np.zeros((1, 1)))[1] == pytest.approx(-env.last_step.score)


@pytest.mark.parametrize(
    ("algo", "events"), [("ppo", {"train", "rate"}), ("td3", {"train", "rate", "action"})]
)
def test_subclass_overrides_take_precedence(tmp_path, algo, events):
    subclass = getattr(plugins, f"Counting{algo.upper()}")
    falling = "optim.schedule={kind:linear,final:0,steps:1}"  # which their override ignores
    runs = [
        fit(*tiny(algo), {"algo._target_": subclass}, falling, f"episodes={n}", run_dir=tmp_path / str(n))
        for n in (1, 2)
    ]
    assert set(plugins.CALLS) == events
    assert not same_weights(*runs)


def test_overridden_learn_wraps_the_loop(tmp_path):
    plugins.CALLS.clear()
    wrapped = fit(*tiny("a2c"), {"algo._target_": plugins.WrappingA2C}, "episodes=2", run_dir=tmp_path / "a")
    assert list(plugins.CALLS) == ["before", "after"]
    assert same_weights(wrapped, fit(*tiny("a2c"), "episodes=2", run_dir=tmp_path / "b"))


@pytest.mark.parametrize("use_sde", [False, True])
def test_own_loop_resumes_exactly(tmp_path, use_sde):
    settings = [*tiny("a2c"), {"algo._target_": plugins.OwnLoopA2C, "algo.use_sde": use_sde}]
    whole = fit(*settings, "episodes=4", run_dir=tmp_path / "whole")
    first = fit(*settings, "episodes=2", run_dir=tmp_path / "parts")
    assert whole.summary["updates"] > 0
    assert same_weights(whole, fit(f"resume={first.path}", "episodes=4", "trust=true"))


def test_overridden_predict_is_used(tmp_path):
    timid = {"algo._target_": plugins.TimidSAC, "algo.limit": 0.01}
    run = fit(*tiny("sac"), timid, "episodes=2", run_dir=tmp_path)
    assert np.abs(np.load(run.checkpoints()[0] / "replay.npz")["actions"][10:]).max() == pytest.approx(
        0.01, abs=1e-6
    )
    assert np.abs(load_policy(run, trust=True)(np.ones(33))).max() <= 0.01


@pytest.mark.parametrize(("name", "widths"), [("TD3", [400, 300]), ("SAC", [256, 256])])
def test_default_net_arch_is_sb3s(tmp_path, name, widths):
    (tmp_path / "algo").mkdir()
    (tmp_path / "algo/mine.yaml").write_text(f"_target_: stable_baselines3.{name}\nbuffer_size: 100")
    run = fit("algo=mine", "max_env_steps=1", *QUIET, config_dir=tmp_path, run_dir=tmp_path / "run")
    assert run.config()["algo"]["policy_kwargs"]["net_arch"] == widths
    assert f"out_features={widths[0]}" in run.meta["network"]
    assert load_policy(run, checkpoint="last")(np.ones(33)).any()


def test_init_from_code_needs_trust(tmp_path):
    source = fit(
        *tiny("ppo"),
        *CUSTOM_CODE,
        {"algo._target_": plugins.CountingPPO},
        "episodes=1",
        run_dir=tmp_path / "a",
    )
    with pytest.raises(UserError, match="trust=true"):
        configure(f"init_from={source.path}")
    config = configure(f"init_from={source.path}", "trust=true")
    assert (config.algo.name, config.net.extractor.target) == ("countingppo", "tests.plugins.Encoder")
    run = fit(config, "max_env_steps=1", "algo.n_steps=8", *QUIET, run_dir=tmp_path / "b")
    assert run.summary["status"] == "finished"
    assert not run.config()["trust"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("override", "message"),
    [
        (
            "callbacks=[{_target_:absent.Thing}]",
            "Cannot import absent.Thing, which callbacks names: No module named",
        ),
        ("env.wrappers=[tests.plugins.Absent]", "which env.wrappers names: tests.plugins has no Absent"),
        ("net.extractor={_target_:absent.Thing}", "which net.extractor names"),
        ("algo._target_=absent.Thing", "which algo._target_ names"),
        ("net.extractor=tests.plugins.Bonus", "no subclass of SB3's BaseFeaturesExtractor"),
        ("net.extractor={_target_:tests.plugins.Encoder,wdith:3}", "wdith"),
        ("callbacks=[{_target_:tests.plugins.Counter,stop:3}]", "refuses its arguments"),
        ("callbacks=[{stop_at:3}]", "needs a _target_"),
        ("callbacks=[collections.Counter]", "must be an instance of SB3's BaseCallback"),
        ("env.wrappers=[{_target_:tests.plugins.Bonus,amuont:3}]", "amuont"),
    ],
)
def test_unusable_code_fails_cleanly(tmp_path, capsys, caplog, override, message):
    with pytest.raises(UserError, match=message) as error:
        fit(*tiny(), override, run_dir=tmp_path)
    assert "\n" not in str(error.value)
    assert not list(tmp_path.iterdir())
    assert not capsys.readouterr().err
    assert "hydra" not in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ddpg", "ppo"])
def test_callback_stops_resumable_run(tmp_path, algo):
    seen, stopping = plugins.Counter(), plugins.Counter(stop_at=29)
    whole = fit(*tiny(algo), "episodes=4", callback=seen, run_dir=tmp_path / "whole")
    assert seen.events == [("start", 0), ("end", 240)]
    assert seen.n_calls == 80
    parts = fit(*tiny(algo), "episodes=4", callback=[stopping], run_dir=tmp_path / "parts")
    assert (stopping.n_calls, parts.summary["status"], parts.summary["episodes"]) == (29, "finished", 1)
    again = plugins.Counter()
    assert timeless(fit(f"resume={parts.path}", callback=again)) == timeless(whole)
    assert again.events[0] == ("start", parts.summary["env_steps"])


@pytest.mark.parametrize("algo", ["td3", "ppo"])
def test_sb3_loads_checkpoint_callback_output(tmp_path, algo):
    saver = CheckpointCallback(30, str(tmp_path), save_vecnormalize=True)
    fit(*tiny(algo), "episodes=2", callback=saver, run_dir=tmp_path / "run")
    shutil.rmtree(tmp_path / "run")
    assert getattr(sb3, algo.upper()).load(tmp_path / "rl_model_90_steps.zip").num_timesteps == 90
