"""Diagnosis rules, on metrics like those of the benchmark's runs."""

import pytest

from sb3_control import configure
from sb3_control.diagnosis.metrics import RunMetrics
from sb3_control.diagnosis.rules import FaultDetector, find_faults

SLOW = {
    **{"episode": 6, "env_steps": 120_120, "updates": 5755, "obs/largest": 12.0},
    **{"score/recent_lives": 0.9, "score/best": 0.9, "score/range": 2.0},
    **{"score/random": 0.15, "score/random_spread": 0.22, "dead/actor_1": 0.1, "dead/critic_2": 0.6},
    **{"actions/at_bounds": 0.95, "actions/spread": 0.5, "actions/noise": 0.2, "value/largest_reward": 1.0},
    **{"value/predicted": 0.1, "value/predicted_spread": 0.1, "value/returned": 2.0},
    **{"value/returned_spread": 3.0},
}
STUCK = {"score/recent_lives": 0.1}
RISING = {"env_steps": 10**6, "score/goal": 30, "score/halfway": 10, "score/recent_lives": 13}
RISING |= {"score/best": 13, "score/best_steps": 900_000}
CRAWLING = RISING | {"score/goal": 2000, "score/halfway": 68, "score/recent_lives": 95, "score/best": 99}
WRAPPER = "env.wrappers=[tests.plugins.Bonus]"
CASES = [  # the finding, the run's overrides, its metrics, and the advice
    ("no_updates", "algo.learning_starts=1000000", {"updates": 0}, "algo.learning_starts=5000"),
    ("no_updates", "algo=ppo algo.n_steps=8000", {"updates": 0}, "algo.n_steps=102"),
    ("no_updates", "algo.train_freq=1001", {"updates": 5}, "algo.train_freq=1 algo.gradient_steps=1"),
    ("no_updates", "algo.learning_rate=1e-7", {}, "algo.learning_rate=0.0005"),
    ("no_updates", "optim.schedule={kind:linear,final:0,steps:99}", {}, "optim.schedule.kind=constant"),
    ("no_reward", WRAPPER, {"value/largest_reward": 0}, "env.wrappers=[]"),
    ("no_reward", "env.max_episode_steps=3", {"score/range": 0}, "env.max_episode_steps=null"),
    ("badly_scaled_observations", "normalize.obs=false", {"obs/largest": 900}, "normalize.obs=true"),
    ("badly_scaled_rewards", "reward_scale=1e-4", {"value/largest_reward": 4e-6}, "reward_scale=25"),
    (
        "exploration_swamps_reward",
        "algo=sac algo.ent_coef=5",
        {"train/ent_coef": 5, "actions/entropy": 2.7, "value/predicted_spread": 0},
        "algo.ent_coef=auto_0.01",
    ),
    ("exploration_swamps_reward", "algo=ppo algo.ent_coef=1", {"actions/noise": 4}, "algo.ent_coef=0"),
    ("no_exploration", "noise.kind=none", {"actions/noise": 0}, "noise.kind=gaussian noise.sigma=0.5"),
    ("no_exploration", "algo=ppo", {"actions/noise": 0.001}, "algo.ent_coef=0.01"),
    (
        "updates_too_large",
        "algo=ppo algo.n_epochs=100",
        {"train/approx_kl": 9, "train/clip_fraction": 0.9, "actions/noise": 9},
        "algo.n_epochs=5",
    ),
    ("exploding_values", "net.norm=none", {"value/predicted": -1e4}, "net.norm=layer"),
    ("exploding_values", "algo.gamma=1", {"value/predicted": 200}, "algo.gamma=0.95"),
    (
        "flat_critic",
        "optim.critic_weight_decay=1",
        {"value/predicted_spread": 0, "dead/critic_2": 1},
        "optim.critic_weight_decay=0",
    ),
    ("dead_units", "net.activation=relu", {"dead/critic_2": 0.95}, "net.activation=leaky_relu"),
    ("saturated_actions", "algo.learning_rate=0.05", {"actions/at_bounds": 1}, "algo.learning_rate=0.0005"),
    ("collapse", "", {"score/best": 35, "score/recent_lives": 9}, "algo.learning_rate=0.0002"),
    (
        "stuck",
        "",
        {"env_steps": 10**6, "score/goal": 30, "score/halfway": 3, "score/recent_lives": 3, "score/best": 3},
        "algo.gamma=0.999",
    ),
    (
        "only_saves_costs",
        "",
        {"score/highest": -1, "actions/size": 0.01, "value/rewarded": 0},
        "noise.color=2 noise.color_steps=100000",
    ),
    ("no_better_than_random", "algo.gamma=0", STUCK, "algo.gamma=0.95"),
]


def case(overrides="", metrics=None):
    return RunMetrics(configure(*overrides.split()), 20, SLOW | (metrics or {}))


@pytest.mark.slow
@pytest.mark.parametrize(("code", "overrides", "metrics", "advice"), CASES)
def test_single_fault_with_usable_advice(code, overrides, metrics, advice):
    [(found, message)] = find_faults(case(overrides, metrics))
    assert found == code
    assert message.endswith(f"Try {advice}")
    assert "nan" not in message
    assert configure(*overrides.split(), *advice.split()) != configure(*overrides.split())


@pytest.mark.parametrize(
    ("overrides", "metrics"),
    [
        ("", {}),
        ("experiment=ddpg_sparse_updates", {"actions/at_bounds": 1, "updates": 400}),
        ("experiment=ddpg_paper", {"actions/at_bounds": 0.99, "updates": 100_000}),
        ("experiment=ddpg_fast_targets", {"dead/critic_2": 0.9}),
        ("algo.learning_rate=0.05", {"actions/at_bounds": 1, "score/recent_lives": 38}),
        ("", {"actions/noise": 0, "score/recent_lives": 4, "score/best_steps": 100_100}),
        ("", RISING),
        ("", RISING | {"score/recent_lives": 10, "score/best": 14}),
        ("algo=ppo env=crawler", CRAWLING),
        ("", RISING | {"score/halfway": 26, "score/late": 26, "score/recent_lives": 18, "score/best": 27}),
        ("env=reacher1", {"updates": 0, "env_steps": 4004}),
    ],
)
def test_healthy_runs_have_no_faults(overrides, metrics):
    assert not list(find_faults(case(overrides, metrics)))


def test_missing_metrics_are_not_faults():
    assert not list(find_faults(RunMetrics(configure(), 20, {"episode": 99, "env_steps": 2_000_000})))


def test_persistent_fault_is_reported_once():
    detector, dead = FaultDetector(), {"dead/actor_1": 1}
    for episode, metrics in enumerate([dead, {}, dead, dead, dead, STUCK, STUCK], start=1):
        detector.review(case("", metrics | {"episode": episode}))
    assert [finding[:2] for finding in detector.findings] == [("dead_units", 4)]
