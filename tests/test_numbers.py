"""Reported scores and statistics mean what a reader expects."""

import subprocess
import sys
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box
from stable_baselines3 import PPO

from sb3_control import UserError, compare_runs, evaluate, fit
from sb3_control.diagnosis.metrics import History
from sb3_control.diagnosis.rules import FaultDetector, find_faults
from sb3_control.scoring.episodes import Episode
from tests.diagnosis.test_rules import case
from tests.helpers import QUIET, ROOT, tiny

SMALL_PPO = ["algo=ppo", "algo.n_steps=10", "algo.batch_size=20", "env.num_agents=16", *QUIET]


class ScriptedEnv(gymnasium.Env):
    """Episodes of five steps, whose returns follow ``levels`` with some noise."""

    observation_space = action_space = Box(-1, 1, (1,))

    def __init__(self, levels=(0,), std=1.0, returns=None):
        self.levels, self.std, self.returns, self.steps = levels, std, returns, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        episode, is_last = min(self.steps // 5, len(self.levels) - 1), self.steps % 5 == 4
        self.steps += 1
        reward = is_last * self.np_random.normal(self.levels[episode], self.std)
        if is_last and self.returns is not None:
            self.returns.append(reward)
        return np.zeros(1, np.float32), reward, is_last, False, {}


def test_std_is_of_single_returns():
    returns = []
    env = partial(ScriptedEnv, std=90, returns=returns)
    result = evaluate(lambda obs: obs, "env.num_agents=16", env=env, episodes=3)
    assert result.std == pytest.approx(np.std(returns))
    assert "among 48 agents' returns" in repr(result)
    assert "std" not in repr(evaluate(lambda obs: obs, env=env, episodes=1))


@pytest.mark.parametrize(
    ("levels", "best_steps"), [([0, 5, 9, 9], None), ([0, 9, 9, 9], None), ([0, 9, 5, 5], 160)]
)
def test_best_policy_is_clearly_better(tmp_path, levels, best_steps):
    run = fit(*SMALL_PPO, "episodes=4", env=partial(ScriptedEnv, levels), run_dir=tmp_path)
    best, last = run.policy("best"), run.policy("last")
    assert best["env_steps"] == (best_steps or last["env_steps"])
    assert best["weights"]["log_std"].equal(last["weights"]["log_std"]) == (best_steps is None)


def test_closing_line_shows_final_score(tmp_path, capsys):
    run = fit(*SMALL_PPO, "episodes=6", env=partial(ScriptedEnv, [0] * 5 + [21.4], 0), run_dir=tmp_path)
    assert "The final score is 21.40." in capsys.readouterr().out
    assert run.summary["final_score"] == pytest.approx(21.4)


def test_unequal_budgets(tmp_path):
    for name, levels, episodes in (("short", [0, 8], 2), ("long", [0, 3, 5, 9], 10)):
        settings = [*SMALL_PPO, f"episodes={episodes}"]
        gymnasium.register("Scripted-v0", partial(ScriptedEnv, levels, 0))
        fit(*settings, "env=Scripted-v0", run_dir=tmp_path / name)
        del gymnasium.registry["Scripted-v0"]
    comparison = compare_runs(tmp_path)
    assert [row["env_steps"] for row in comparison.rows] == [800, 160]
    assert "8.00 against the best's 3.00, at 160" in (comparison.path / "table.md").read_text()


def test_report_states_its_basis(trained, tmp_path):
    run = trained()
    text = (compare_runs(run, out=tmp_path, episodes=1).path / "report.md").read_text()
    first, second = text.split("\n\n")[1:3]
    assert "That takes an average of 0.01 over 5 episodes, and the last 5 then averaged" in first
    assert f"{run.summary['window_mean']:.2f}" in first or f"{run.summary['window_mean']:.3g}" in first
    assert "built-in simulator" in second
    assert "12 extra inputs" in second
    assert "among 3 agents' returns" in text


@pytest.mark.slow
def test_first_job_excludes_import_time(tmp_path):
    code = (
        "import sys, time; began = time.perf_counter(); import sb3_control\n"
        "run = sb3_control.fit(*sys.argv[2:], run_dir=sys.argv[1])\n"
        "print(run.scores()[0].wall_seconds / (time.perf_counter() - began))"
    )
    arguments = [sys.executable, "-c", code, tmp_path, *tiny(), "episodes=1"]
    output = subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert float(output.splitlines()[-1]) < 0.25  # It would be nearly 1.


def test_noise_is_not_collapse():
    untrained = {"score/random": -50, "score/random_spread": 0, "score/recent_lives": -50}
    metrics = untrained | {"score/best": -49, "score/highest": -40}
    assert "collapse" not in dict(find_faults(case("env.solve_score=null", metrics)))


def test_resolved_finding_is_withdrawn():
    detector = FaultDetector(patience=1)
    detector.review(case("", {"episode": 5, "score/best": 25, "score/recent_lives": 2}))
    assert [finding.code for finding in detector.findings] == ["collapse"]
    detector.review(case("", {"episode": 6, "score/best": 25, "score/recent_lives": 12}))
    assert detector.findings
    record = {"score/best": 27, "score/recent_lives": 27, "score/best_steps": 10**6, "env_steps": 10**6}
    detector.review(case("", {"episode": 7, **record}))
    assert not detector.findings


def test_diagnosis_averages_many_episodes():
    scores = [1, 0, 0, 0, 0] * 40
    episodes = [Episode(k, score, 0, 1, 0, 100 * k, 0) for k, score in enumerate(scores, 1)]
    assert "Recent episodes score 0.2," in case("", History().read(episodes, 12, 0.0)).standing


class CustomRolloutPPO(PPO):
    def collect_rollouts(self, *args, **kwargs):
        return super().collect_rollouts(*args, **kwargs)


@pytest.mark.parametrize("option", ["optim.time_horizon=4", "optim.normalize_rollout=true"])
def test_custom_rollouts_reject_rollout_options(tmp_path, option):
    with pytest.raises(UserError, match=f"cannot honor {option.partition('=')[0]}"):
        fit(*SMALL_PPO, option, {"algo._target_": CustomRolloutPPO}, env=ScriptedEnv, run_dir=tmp_path)
