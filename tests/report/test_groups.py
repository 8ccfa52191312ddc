"""What is pooled, what is ranked, and on which seeds a policy is scored."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from scipy import stats

from sb3_control import evaluate, fit, load_policy
from sb3_control.envs import function_id
from sb3_control.report.groups import confidence_interval
from tests.helpers import QUIET, command, tiny
from tests.report.helpers import table, write_run


class Lottery(gymnasium.Env):
    """Env in which every policy's expected return is 0, but some get much more on a single seed."""

    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, scale=1):
        self.scale = scale

    def reset(self, *, seed=None, options=None):
        self.seed = seed
        Lottery.seeds.append(seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        luck = np.random.default_rng([self.seed, int(1e6 * (1 + action[0]))]).normal()
        return np.ones(1, np.float32), self.scale * luck, True, False, {}


Lottery.seeds = []
gymnasium.register("Lottery-v0", Lottery)


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [[], ["eval.seed=1000003"], ["seed=1000003", "eval.seed=4000037"]])
def test_scoring_avoids_selection_seeds(tmp_path, seeds):
    selection = ["eval.every=1", "eval.episodes=5", "eval.choose_best=true", *seeds]
    run = fit("algo=a2c", "env=Lottery-v0", *QUIET, *selection, "episodes=10", run_dir=tmp_path)
    used, Lottery.seeds = set(Lottery.seeds), []
    table(tmp_path)
    command(f"run_dir={tmp_path}", "render=false", module="sb3_control.enjoy")
    evaluate(load_policy(run))
    assert len(Lottery.seeds) >= 15
    assert used.isdisjoint(Lottery.seeds)


@pytest.mark.slow
@pytest.mark.parametrize("status", ["interrupted", "failed", "running", "finished", "diverged"])
def test_short_run_is_left_out(tmp_path, status):
    for seed in (0, 1):
        write_run(tmp_path / f"good{seed}", [0] * 9 + [8 + seed], seed=seed, episodes=10)
        write_run(tmp_path / f"poor{seed}", [0] * 9 + [7], seed=seed, episodes=10, algo__tau=0.5)
    write_run(tmp_path / "short", [0], seed=2, episodes=10, status=status)
    good, poor = table(tmp_path)
    assert (good["final_score"], good["left_out"], good["runs"]) == ("8.5", "short", "3")
    assert poor["against_best"] == "-1.5"
    assert "Left out: it " in (tmp_path / "comparison/report.md").read_text()


def test_running_group_is_not_ranked(tmp_path):
    write_run(tmp_path / "done", [1, 2], episodes=2)
    write_run(tmp_path / "lucky", [9], episodes=2, status="running", algo__tau=0.5)
    rows = [(row["final_score"], row["provisional"], row["against_best"]) for row in table(tmp_path)]
    assert rows == [("2.0", "False", ""), ("9.0", "True", "")]


def test_repeated_seed_counts_once(tmp_path):
    for name in "abc":
        write_run(tmp_path / name, [1, 31])
    (row,) = table(tmp_path)
    assert (row["seeds"], row["runs_to_threshold"], row["final_low"], row["left_out"]) == (
        "1",
        "1",
        "",
        "b; c",
    )
    assert "3 seeds" not in (tmp_path / "comparison/report.md").read_text()


def test_unreadable_and_diverged_seeds(tmp_path, capsys):
    for seed in range(3):
        write_run(tmp_path / f"seed{seed}", [1, 31], seed=seed)
    write_run(tmp_path / "seed3", [1], seed=3, status="diverged")
    (tmp_path / "seed1/scores.csv").write_text("nonsense")
    (row,) = table(tmp_path)
    assert (row["seeds"], row["runs_to_threshold"], row["left_out"]) == ("3", "2", "seed1; seed3")
    assert "Left out: seed1, since its scores cannot be read" in capsys.readouterr().out


@pytest.mark.parametrize(
    "change",
    [
        {"env__goal_size": 10},
        {"env__max_episode_steps": 50},
        {"env__id": "Other-v0"},
        {"env__kwargs": {"g": 1}},
        {"env__reset_parameters": {"mass": 2}},
        {"env__curriculum": [{"goal_size": 9}]},
    ],
)
def test_different_envs_are_not_compared(tmp_path, change):
    write_run(tmp_path / "a", [1])
    write_run(tmp_path / "b", [9], seed=1, **change)
    assert [row["against_best"] for row in table(tmp_path)] == ["", ""]


def test_player_path_identifies_env(tmp_path):
    for seed in range(2):
        write_run(tmp_path / str(seed), [seed], seed=seed, env__id=None, env__executable=f"/v{seed}/Game")
    assert [row["against_best"] for row in table(tmp_path)] == ["", ""]


def test_only_equal_functions_are_pooled(tmp_path):
    for seed, scale in enumerate([1, 1, 100]):
        settings = ["algo=a2c", *QUIET, "episodes=1", f"seed={seed}"]
        fit(*settings, env=partial(Lottery, scale), run_dir=tmp_path / str(seed))
    assert [(row["seeds"], row["against_best"]) for row in table(tmp_path)] == [("2", ""), ("1", "")]


def test_function_id_depends_on_closure():
    def maker(scale):
        return lambda: Lottery(scale)

    alike = [maker({"a": np.ones(2)}), maker({"a": np.ones(2)})]
    unlike = [maker({"a": np.zeros(2)}), maker(1), lambda: Lottery(1), lambda: Lottery(2), Lottery]
    assert len(set(map(function_id, alike))) == 1
    assert len(set(map(function_id, alike + unlike))) == 6


def test_unfinished_curriculum_is_not_ranked(tmp_path):
    for name, until in (("stuck", 99), ("through", 0)):
        stages = [f"env.curriculum=[{{goal_size:60,until:{until}}}]", "env.recent_lives=3"]
        fit(*tiny("a2c"), *stages, "env.goal_size=1", "episodes=2", run_dir=tmp_path / name)
    through, stuck = table(tmp_path)
    assert float(through["final_score"]) < 0.1
    assert (stuck["final_score"], stuck["left_out"]) == ("", "stuck")


def test_report_counts_non_finite_episodes(tmp_path):
    from tests.scoring.test_runs import toll

    count = toll(tmp_path, "episodes=3", longest=5, spoilt=2).summary["non_finite_lives"]
    table(tmp_path)
    assert count
    assert f"not scored: {count}." in (tmp_path / "comparison/report.md").read_text()


@pytest.mark.parametrize("seeds", [2, 3, 5, 10])
def test_interval_coverage_with_few_seeds(seeds):
    samples = np.random.default_rng(seeds).normal(size=(400, seeds)).tolist()
    assert 0.9 < np.mean([low < 0 < high for low, high in map(confidence_interval, samples)]) < 0.99
    expected = stats.ttest_ind(*samples[:2], equal_var=False, trim=0.25).confidence_interval()
    assert confidence_interval(*samples[:2]) == pytest.approx(tuple(expected))
