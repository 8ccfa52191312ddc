"""Policies and exports of runs with wrappers: they act as the run did, or are refused."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

from sb3_control import UserError, evaluate, export_policy, fit, load_policy
from sb3_control.runs.storage import save_state
from tests.helpers import in_player, pendulum, tiny
from tests.policy import envs

RESCALE = partial(wrappers.RescaleAction, min_action=-1.0, max_action=1.0)
NORMALIZE = wrappers.NormalizeObservation
FOLDABLE = {
    "normalize and rescale": ("Crane", [NORMALIZE, RESCALE]),
    "clip": ("Crane", [RESCALE, wrappers.ClipAction, NORMALIZE, envs.Clip, wrappers.NormalizeReward]),
    "vector": ("Crane", [RESCALE, wrappers.vector.NormalizeObservation, wrappers.vector.NormalizeReward]),
    "plain class": ("Crane", [envs.Plain, RESCALE]),
    "SB3's moments": ("Crane", [envs.OwnNormalizer, RESCALE]),
    "shaping": ("Crane", [envs.Shaping, NORMALIZE, RESCALE]),
    "filter and flatten": (
        "NamedCrane",
        [
            partial(wrappers.FilterObservation, filter_keys=["phase", "place"]),
            wrappers.FlattenObservation,
            NORMALIZE,
            RESCALE,
        ],
    ),
}


def train_wrapped(folder, chain, env_name="Crane", algo="ppo", *more):
    chosen = {"env.wrappers": chain, "episodes": 4}
    return fit(*pendulum(algo), f"env=tests.policy.envs:{env_name}-v0", *more, chosen, run_dir=folder / "run")


def raw_score(policy, env_name="Crane"):
    """Return the score on the unwrapped env, in the episode that ``evaluate`` plays for seed 0."""
    env = gymnasium.make(f"{env_name}-v0")
    obs, state, total = env.reset(seed=int(np.random.default_rng(0).integers(2**31)))[0], None, 0
    for age in range(12):
        action, state = policy.predict(obs, state, [age == 0], deterministic=True)
        obs, reward, *_ = env.step(action)
        total += reward
    return total


def run_score(policy):
    return evaluate(policy, "env.num_agents=1", episodes=1, seed=0).mean


@pytest.mark.slow
@pytest.mark.parametrize(("name", "algo"), [*((name, "ppo") for name in FOLDABLE), ("clip", "sac")])
def test_exports_match_the_run(tmp_path, name, algo):
    env_name, chain = FOLDABLE[name]
    run = train_wrapped(tmp_path, chain, env_name, algo)
    policy = load_policy(run, trust=True)
    expected = run_score(policy)
    assert raw_score(policy, env_name) == pytest.approx(expected, abs=1e-4)
    for file, form in (("p.onnx", "plain"), ("p.zip", "plain"), ("unity.onnx", "mlagents")):
        exported = load_policy(export_policy(run, tmp_path / file, format=form, trust=True), trust=True)
        assert raw_score(exported, env_name) == pytest.approx(expected, abs=1e-3)
    assert run_score(load_policy(run, trust=True)) == expected
    assert evaluate(policy, "env.num_agents=1", "env.wrappers=[]", episodes=1, seed=0).mean == pytest.approx(
        expected
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("chain", "reason"),
    [
        ([envs.Nonlinear, RESCALE], "differ from the run's"),
        ([envs.Smoothing, NORMALIZE, RESCALE], "remember"),
        ([NORMALIZE, partial(wrappers.FrameStackObservation, stack_size=3), RESCALE], "remember"),
    ],
)
def test_unfoldable_wrappers_refuse_export(tmp_path, chain, reason):
    run = train_wrapped(tmp_path, chain)
    policy = load_policy(run, trust=True)
    assert raw_score(policy) == pytest.approx(run_score(policy), abs=1e-4)
    for form in ("plain", "mlagents"):
        with pytest.raises(UserError, match=reason):
            export_policy(run, tmp_path / "p.onnx", format=form, trust=True)
    assert not (tmp_path / "p.onnx").exists()


@pytest.mark.parametrize("wrapper", [envs.Peeking, partial(wrappers.MaxAndSkipObservation, skip=2)])
def test_env_dependent_wrappers_refuse_raw_obs(tmp_path, wrapper):
    run = train_wrapped(tmp_path, [wrapper, RESCALE])
    policy = load_policy(run, trust=True)
    assert np.isfinite(run_score(policy))
    with pytest.raises(UserError, match="cannot act on raw observations"):
        policy(np.float32([5000, 5000, 7]))
    with pytest.raises(UserError, match="cannot act on raw observations"):
        export_policy(run, tmp_path / "p.onnx", trust=True)


def test_missing_raw_sample_is_retaken(tmp_path):
    run = train_wrapped(tmp_path, FOLDABLE["shaping"][1])
    saved = run.policy("best")
    del saved["raw_sample"]
    save_state(run.policy_path("best"), saved)
    policy = load_policy(run, trust=True)
    assert raw_score(policy) == pytest.approx(run_score(policy), abs=1e-4)


@pytest.mark.slow
def test_simulator_and_player_wrappers_export(tmp_path):
    chosen = {"env.wrappers": [wrappers.vector.NormalizeObservation, envs.Clip], "episodes": 3}
    for name, settings in (("arms", tiny("ppo")), ("player", in_player(tmp_path, "ppo", branches=[3, 2]))):
        run = fit(*settings, chosen, run_dir=tmp_path / name)
        overrides = [override for override in settings if override.startswith("env")] + ["env.num_agents=3"]
        file = export_policy(run, tmp_path / f"{name}.onnx", format="mlagents", trust=True)
        policies = [load_policy(each, trust=True) for each in (run, file)]
        scores = [evaluate(policy, *overrides, episodes=2, seed=0) for policy in policies]
        assert scores[0].scores == pytest.approx(scores[1].scores, abs=1e-3)


def test_unsavable_state_is_reported(tmp_path, capsys):
    train_wrapped(tmp_path, [envs.Opaque, NORMALIZE, envs.OwnNormalizer, wrappers.RecordEpisodeStatistics])
    assert "cannot hold Opaque.seen (a set). " in capsys.readouterr().out


def test_kept_checkpoints_load_and_export(tmp_path):
    chain, every = FOLDABLE["normalize and rescale"][1], ("checkpoint.steps=48", "checkpoint.keep=9")
    run = train_wrapped(tmp_path, chain, "Crane", "ppo", *every)
    short = train_wrapped(tmp_path / "short", chain, "Crane", "ppo", "max_env_steps=48")
    expected = raw_score(load_policy(short, checkpoint="last", trust=True))
    assert expected != raw_score(load_policy(run, checkpoint="last", trust=True))
    assert raw_score(load_policy(run, checkpoint="step-000000000048", trust=True)) == expected
    file = export_policy(run, tmp_path / "p.onnx", checkpoint="step-48", trust=True)
    assert raw_score(load_policy(file)) == pytest.approx(expected, abs=1e-3)
    with pytest.raises(UserError, match=r"has not kept step-000000000049.*step-000000000048"):
        load_policy(run, checkpoint="step-49", trust=True)
