import os
import subprocess
import sys

import numpy as np
import pytest

from sb3_control.wrappers import CrawlerScene
from tests.helpers import ROOT
from tests.reference import first_returns, noisy, real_policy


def test_first_observation_matches_player(reference_data):
    real = np.loadtxt(reference_data / "crawler/first_observation.txt")
    np.testing.assert_allclose(CrawlerScene(2).reset(0), [real, real], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "noise", "real"), [("legalaspro_sac", 0.02, 2300), ("legalaspro_td3", 0.2, 1880)]
)
def test_player_policies_score_similarly(reference_data, name, noise, real):
    policy = noisy(real_policy(reference_data / "crawler", name), noise, np.random.default_rng(0))
    assert first_returns(CrawlerScene(32), policy, 1001)[0].mean() == pytest.approx(real, rel=0.2)


@pytest.mark.slow
def test_random_episode_length_matches_player():
    rng = np.random.default_rng(0)
    _, lengths = first_returns(CrawlerScene(160), lambda obs: rng.uniform(-1, 1, (160, 20)), 1001)
    assert lengths.mean() == pytest.approx(208, rel=0.25)


@pytest.mark.slow
def test_stable_under_extreme_actions():
    scene, rng = CrawlerScene(96), np.random.default_rng(0)
    scene.reset(0)
    fastest = highest = 0
    for number in range(2_500):
        if number % 500 == 0:
            constant = np.vstack([np.ones(20), -np.ones(20), np.zeros(20), rng.choice([-1, 0, 1], (29, 20))])
        step = scene.step(
            np.vstack([rng.uniform(-1, 1, (32, 20)), rng.choice([-1e9, 1e9], (32, 20)), constant])
        )
        assert np.isfinite(step.final_obs).all()
        assert np.isfinite(step.reward).all()
        fastest, highest = (
            max(fastest, np.abs(step.final_obs).max()),
            max(highest, step.final_obs[:, 3].max()),
        )
    assert fastest < 500
    assert highest < 30


def test_crawlers_are_independent():
    alone, many, rng, falls = CrawlerScene(1), CrawlerScene(19), np.random.default_rng(0), np.zeros(19)
    for _ in range(400):
        actions = rng.uniform(-1, 1, (19, 20))
        step = many.step(actions)
        assert np.array_equal(alone.step(actions[17:18]).obs[0], step.obs[17])
        falls += step.terminated
    assert len(set(falls)) > 1


def test_fall_resets_pose_not_commands():
    scene = CrawlerScene(1)
    first, raised = scene.reset(0)[0], np.array([[-1, 0] * 4 + [-1] * 4 + [1] * 8])
    step = next(step for step in (scene.step(raised) for _ in range(50)) if step.done)
    assert step.terminated
    assert not step.truncated
    assert step.reward == pytest.approx(-1, abs=0.2)
    assert np.array_equal(step.obs[0, 3:27], first[3:27])
    assert step.obs[0, 27:31].tolist() == [0, 0.5, 0, 1]


def test_standing_return_and_time_limit():
    scene, stand = CrawlerScene(1), np.array([[1, 0] * 4 + [0.2] * 4 + [1] * 8])
    steps = [scene.step(stand) for _ in range(1001)]
    assert [step.done[0] for step in steps] == [False] * 1000 + [True]
    assert steps[-1].truncated
    assert sum(step.reward[0] for step in steps) == pytest.approx(50, abs=5)


@pytest.mark.slow
def test_cold_and_warm_cache_agree(tmp_path):
    code = (
        "import numpy as np; from sb3_control.wrappers import CrawlerScene\n"
        "scene, rng = CrawlerScene(4), np.random.default_rng(0); scene.reset(0)\n"
        "print([scene.step(rng.uniform(-1, 1, (4, 20))) for _ in range(500)][-1].obs.tolist())"
    )
    variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    cold, warm = (
        subprocess.check_output([sys.executable, "-c", code], env=variables, cwd=ROOT) for _ in "cw"
    )
    assert cold == warm
