import numpy as np
import pytest

from sb3_control.scoring.scoreboard import Scoreboard

END = np.ones(2, bool)


def board_of(scores, **rule):
    board = Scoreboard(2, **{"threshold": 30} | rule)
    for score in scores:
        board.record(np.array([score - 1.0, score + 1.0]), END, 0, 0)
    return board


def test_the_hundredth_episode_is_the_earliest_solve():
    assert board_of([35] * 99).solved_episode is None
    assert board_of([35] * 100).solved_episode == board_of([30] * 120).solved_episode == 100


def test_the_rule_is_that_of_a_plain_loop():
    rng = np.random.default_rng(0)
    for _ in range(30):
        scores = (np.linspace(20, 33, 60) + rng.normal(0, 3, 60)).tolist()
        figures = board_of(scores, window=10).figures(60)
        assert figures["solved_episode"] == next(
            (n for n in range(10, 61) if np.mean(scores[n - 10 : n]) >= 30), None
        )
        assert figures["first_episode_at_threshold"] == 1 + np.argmax(np.array(scores) >= 30)
        assert figures["window_mean"] == pytest.approx(np.mean(scores[-10:]))


def test_short_lives_are_not_over_counted():
    board = Scoreboard(2)
    for step in range(1, 2001):
        board.record(np.ones(2), np.array([step % 10 == 0, step % 1000 == 0]), 2 * step, 0)
    assert [row[:4] for row in board.episodes] == [(1, 505, 10, 1000), (2, 505, 10, 1000)]
    assert board.episodes[0].env_steps == 2000


def test_dropped_lives_leave_no_trace():
    board = Scoreboard(2)
    board.record(np.full(2, 7.0), ~END, 0, 0)
    board.drop_unfinished()
    board.record(np.ones(2), END, 0, 0)
    assert [row.score for row in board.episodes] == [1]


@pytest.mark.parametrize("start", [[0] * 3, [0] * 40, [0] * 150])
def test_the_forecast_comes_true_if_scores_hold(start):
    assert board_of([*start, *[39] * 5]).forecast() == board_of([*start, *[39] * 200]).solved_episode
    assert board_of(start).forecast() is None
