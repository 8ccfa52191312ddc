import numpy as np
import pytest

from sb3_control.scoring.scoreboard import Scoreboard

DONE = np.ones(2, bool)


def make_board(scores, **rule):
    board = Scoreboard(2, **{"threshold": 30} | rule)
    for score in scores:
        board.record(np.array([score - 1.0, score + 1.0]), DONE, 0, 0)
    return board


def test_solving_needs_a_full_window():
    assert make_board([35] * 99).solved_episode is None
    assert make_board([35] * 100).solved_episode == make_board([30] * 120).solved_episode == 100


def test_solve_rule_matches_plain_loop():
    rng = np.random.default_rng(0)
    for _ in range(30):
        scores = (np.linspace(20, 33, 60) + rng.normal(0, 3, 60)).tolist()
        metrics = make_board(scores, window=10).solve_metrics(60)
        assert metrics["solved_episode"] == next(
            (n for n in range(10, 61) if np.mean(scores[n - 10 : n]) >= 30), None
        )
        assert metrics["first_episode_at_threshold"] == 1 + np.argmax(np.array(scores) >= 30)
        assert metrics["window_mean"] == pytest.approx(np.mean(scores[-10:]))


def test_short_episodes_are_not_overcounted():
    board = Scoreboard(2)
    for step in range(1, 2001):
        board.record(np.ones(2), np.array([step % 10 == 0, step % 1000 == 0]), 2 * step, 0)
    assert [row[:4] for row in board.episodes] == [(1, 505, 10, 1000), (2, 505, 10, 1000)]
    assert board.episodes[0].env_steps == 2000


def test_dropped_episodes_are_not_scored():
    board = Scoreboard(2)
    board.record(np.full(2, 7.0), ~DONE, 0, 0)
    board.drop_unfinished()
    board.record(np.ones(2), DONE, 0, 0)
    assert [row.score for row in board.episodes] == [1]


@pytest.mark.parametrize("start", [[0] * 3, [0] * 40, [0] * 150])
def test_forecast_with_constant_scores(start):
    assert make_board([*start, *[39] * 5]).forecast() == make_board([*start, *[39] * 200]).solved_episode
    assert make_board(start).forecast() is None
