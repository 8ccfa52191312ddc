"""The measure against a ledger that the task keeps itself."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest

from sb3_control.errors import UserError
from sb3_control.scoring.scoreboard import Scoreboard


@dataclass
class Entry:
    agent: int
    began: int
    ended: int
    void: bool


class Ledger:
    """Each life earns its own number at its end, so that a score tells which life it was."""

    def __init__(self, seed, lengths, gaps=None, spoilt=0.0, restarts=0.0):
        self.rng, self.lengths, self.gaps = np.random.default_rng(seed), lengths, gaps
        self.spoilt, self.restarts = spoilt, restarts
        self.count, self.now, self.entries = len(lengths), 0, []
        self.began = np.zeros(self.count, int)
        self.ends = np.array([self.draw(agent) for agent in range(self.count)])
        self.void = np.zeros(self.count, bool)

    def draw(self, agent):
        return self.rng.integers(self.lengths[agent][0], self.lengths[agent][1] + 1)

    def step(self):
        self.now += 1
        living = self.began < self.now
        cut = living & (self.rng.random() < self.restarts)
        spoilt = living & (self.rng.random(self.count) < self.spoilt)
        self.void |= cut | spoilt
        reward, done = np.where(spoilt, np.nan, 0.0), cut | (self.ends == self.now)
        for agent in np.flatnonzero(done):
            reward[agent] += len(self.entries)
            self.entries.append(Entry(agent, self.began[agent], self.now, self.void[agent]))
            self.began[agent] = self.now + (self.rng.integers(self.gaps[agent] + 1) if self.gaps else 0)
            self.ends[agent], self.void[agent] = self.began[agent] + self.draw(agent), False
        return reward, done, self.now, 0.0, self.began > self.now if self.gaps else None, cut

    def episodes(self, steps, board=None):
        """The entries of each episode, with the step that completed it."""
        self.board = board or Scoreboard(self.count, recent_lives=self.count)
        for _ in range(steps):
            if self.board.record(*self.step()):
                yield self.now, [self.entries[int(number)] for number in self.board.recent]


def any_task(seed):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(1, 7))
    shortest = rng.choice([1, 2, 10, 40], count)
    lengths = [(low, low + rng.choice([0, 3, 30])) for low in shortest]
    gaps = rng.integers(0, 15, count).tolist() if seed % 2 else None
    return Ledger(seed, lengths, gaps, spoilt=rng.choice([0, 0.003]), restarts=rng.choice([0, 0.003]))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_an_episode_has_one_sound_and_fresh_life_of_every_agent(seed):
    task, used, closes = any_task(seed), set(), [0, 0, 0]
    for now, lives in task.episodes(2500):
        assert [life.agent for life in lives] == list(range(task.count))
        assert not any(life.void for life in lives)
        assert used.isdisjoint(map(id, lives))
        assert all(life.began >= closes[-2] for life in lives)
        used.update(map(id, lives))
        closes.append(now)
    counts = task.board.lives.counts
    assert len(closes) > 12 and counts["cut"] + counts["non_finite"] == sum(e.void for e in task.entries)


@pytest.mark.parametrize("seed", range(10))
def test_equal_lives_are_all_scored_in_their_order_also_out_of_phase(seed):
    task = Ledger(seed, [(30, 30)] * 5, gaps=[0] * 5)
    task.began = task.rng.integers(30, size=5) * (seed % 2)
    task.ends = task.began + 30
    episodes = [lives for _, lives in task.episodes(1019)]
    for agent in range(5):
        own = [entry for entry in task.entries if entry.agent == agent]
        assert [lives[agent] for lives in episodes] == own[:33]


@pytest.mark.parametrize("agents", [2, 16])
def test_neither_short_nor_long_lives_are_favoured(agents):
    task = Ledger(0, [(1, 20)] * agents)
    lengths = [life.ended - life.began for _, lives in task.episodes(120_000 // agents) for life in lives]
    assert np.mean(lengths) == pytest.approx(10.5, abs=3 * 5.77 / np.sqrt(len(lengths)))


def test_a_limit_that_restarts_all_agents_leaves_little_favour_to_short_lives():
    rng, board = np.random.default_rng(0), Scoreboard(4)
    ages, lengths = np.zeros(4, int), rng.integers(1, 11, 4)
    for step in range(30_000):
        ages += 1
        done, is_overdue = (ages >= lengths) | (ages >= 8), ((ages >= 8) & (ages < lengths)).any()
        cut = ~done & is_overdue
        board.record(np.ones(4), done | cut, step, 0, cut=cut)
        ages[done | cut], lengths[done | cut] = 0, rng.integers(1, 11, (done | cut).sum())
    assert np.mean([row.score for row in board.episodes]) == pytest.approx(5.2, rel=0.03)


def test_the_first_episode_is_no_better_than_later_ones():
    def first(seed):
        _, lives = next(Ledger(seed, [(2, 100)] * 64).episodes(1000))
        return np.mean([life.ended - life.began for life in lives])

    assert np.mean([first(seed) for seed in range(10)]) == pytest.approx(51, abs=3)


def test_a_quick_row_that_turns_bad_shows_at_once_and_leaves_no_backlog():
    board, sizes = Scoreboard(2, threshold=8, window=10), []
    for step in range(1, 3001):
        done = np.array([step % 2 == 0, step % 100 == 0])
        board.record(done * np.array([10.0 if step <= 150 else 0.0, 10.0]), done, step, 0)
        sizes.append(len(pickle.dumps(board.lives.get_state())))
    assert [row.score for row in board.episodes[2:]] == [5] * 28 and board.recent_mean == 5
    assert board.solved_episode is None and max(sizes) < sizes[1000] + 100


@pytest.mark.parametrize("length", [1, 30])
def test_a_slow_row_is_awaited_between_its_lives_and_a_dead_one_is_given_up(length):
    board = Scoreboard(2, threshold=8, window=3)
    for step in range(1, 2001):
        is_gone = step >= 1000
        done = np.array([step % 2 == 0, step % 50 == length and not is_gone])
        vacant = np.array([False, is_gone or step % 50 >= length])
        board.record(done * np.array([10.0, 0.0]), done, step, 0, vacant)
    assert {row.score for row in board.episodes if row.env_steps < 1000} == {5}
    assert board.episodes[-1].score == 10 and board.episodes[-1].env_steps == 2000


def test_recent_lives_weigh_agents_equally():
    board = Scoreboard(3)
    for step in range(1, 400):
        done = step % np.array([2, 5, 30]) == 0
        board.record(done * np.array([0.0, 3.0, 9.0]), done, step, 0)
    assert board.is_settled and board.recent_mean == pytest.approx(4)


@pytest.mark.parametrize("seed", range(8))
def test_a_restored_board_goes_on_alike(seed):
    whole, parts = any_task(seed), any_task(seed)
    list(whole.episodes(900))
    list(parts.episodes(411))
    restored = Scoreboard(parts.count, recent_lives=parts.count)
    restored.set_state(pickle.loads(pickle.dumps(parts.board.get_state())))
    list(parts.episodes(489, restored))
    assert restored.episodes == whole.board.episodes and restored.recent_mean == whole.board.recent_mean


@pytest.mark.parametrize(("lengths", "message"), [((3, 3), "20 lives of agent 0"), ((10**6,) * 2, "10,000")])
def test_a_task_without_finite_lives_is_refused(lengths, message):
    with pytest.raises(UserError, match=message):
        list(Ledger(0, [lengths], spoilt=1).episodes(20_000))
