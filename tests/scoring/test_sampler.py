"""Episode sampling, checked against an env's own record of its episodes."""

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
    invalid: bool


class MockEnv:
    """Mock env whose agent episodes earn their own index at the end, so that a score identifies one."""

    def __init__(self, seed, lengths, gaps=None, nan_rate=0.0, restart_rate=0.0):
        self.rng, self.lengths, self.gaps = np.random.default_rng(seed), lengths, gaps
        self.nan_rate, self.restart_rate = nan_rate, restart_rate
        self.count, self.now, self.entries = len(lengths), 0, []
        self.began = np.zeros(self.count, int)
        self.ends = np.array([self.draw(agent) for agent in range(self.count)])
        self.invalid = np.zeros(self.count, bool)

    def draw(self, agent):
        return self.rng.integers(self.lengths[agent][0], self.lengths[agent][1] + 1)

    def step(self):
        self.now += 1
        active = self.began < self.now
        interrupted = active & (self.rng.random() < self.restart_rate)
        is_nan = active & (self.rng.random(self.count) < self.nan_rate)
        self.invalid |= interrupted | is_nan
        reward, done = np.where(is_nan, np.nan, 0.0), interrupted | (self.ends == self.now)
        for agent in np.flatnonzero(done):
            reward[agent] += len(self.entries)
            self.entries.append(Entry(agent, self.began[agent], self.now, self.invalid[agent]))
            self.began[agent] = self.now + (self.rng.integers(self.gaps[agent] + 1) if self.gaps else 0)
            self.ends[agent], self.invalid[agent] = self.began[agent] + self.draw(agent), False
        return reward, done, self.now, 0.0, self.began > self.now if self.gaps else None, interrupted

    def episodes(self, steps, board=None):
        """Yield the step that completes each episode, and its entries."""
        self.board = board or Scoreboard(self.count, num_recent=self.count)
        for _ in range(steps):
            if self.board.record(*self.step()):
                yield self.now, [self.entries[int(number)] for number in self.board.recent]


def make_random_env(seed):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(1, 7))
    shortest = rng.choice([1, 2, 10, 40], count)
    lengths = [(low, low + rng.choice([0, 3, 30])) for low in shortest]
    gaps = rng.integers(0, 15, count).tolist() if seed % 2 else None
    return MockEnv(seed, lengths, gaps, nan_rate=rng.choice([0, 0.003]), restart_rate=rng.choice([0, 0.003]))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_one_valid_trajectory_per_agent(seed):
    env, used, closes = make_random_env(seed), set(), [0, 0, 0]
    for now, entries in env.episodes(2500):
        assert [entry.agent for entry in entries] == list(range(env.count))
        assert not any(entry.invalid for entry in entries)
        assert used.isdisjoint(map(id, entries))
        assert all(entry.began >= closes[-2] for entry in entries)
        used.update(map(id, entries))
        closes.append(now)
    counts = env.board.sampler.counts
    assert len(closes) > 12
    assert counts["interrupted"] + counts["non_finite"] == sum(e.invalid for e in env.entries)


@pytest.mark.parametrize("seed", range(10))
def test_equal_lengths_are_scored_in_order(seed):
    env = MockEnv(seed, [(30, 30)] * 5, gaps=[0] * 5)
    env.began = env.rng.integers(30, size=5) * (seed % 2)
    env.ends = env.began + 30
    episodes = [entries for _, entries in env.episodes(1019)]
    for agent in range(5):
        own = [entry for entry in env.entries if entry.agent == agent]
        assert [entries[agent] for entries in episodes] == own[:33]


@pytest.mark.parametrize("agents", [2, 16])
def test_sampling_has_no_length_bias(agents):
    env = MockEnv(0, [(1, 20)] * agents)
    lengths = [
        entry.ended - entry.began for _, entries in env.episodes(120_000 // agents) for entry in entries
    ]
    assert np.mean(lengths) == pytest.approx(10.5, abs=3 * 5.77 / np.sqrt(len(lengths)))


def test_global_restarts_add_little_bias():
    rng, board = np.random.default_rng(0), Scoreboard(4)
    ages, lengths = np.zeros(4, int), rng.integers(1, 11, 4)
    for step in range(30_000):
        ages += 1
        done, is_overdue = (ages >= lengths) | (ages >= 8), ((ages >= 8) & (ages < lengths)).any()
        interrupted = ~done & is_overdue
        ended = done | interrupted
        board.record(np.ones(4), ended, step, 0, interrupted=interrupted)
        ages[ended], lengths[ended] = 0, rng.integers(1, 11, ended.sum())
    assert np.mean([row.score for row in board.episodes]) == pytest.approx(5.2, rel=0.03)


def test_first_episode_is_unbiased():
    def first(seed):
        _, entries = next(MockEnv(seed, [(2, 100)] * 64).episodes(1000))
        return np.mean([entry.ended - entry.began for entry in entries])

    assert np.mean([first(seed) for seed in range(10)]) == pytest.approx(51, abs=3)


def test_fast_agent_leaves_no_backlog():
    board, sizes = Scoreboard(2, threshold=8, window=10), []
    for step in range(1, 3001):
        done = np.array([step % 2 == 0, step % 100 == 0])
        board.record(done * np.array([10.0 if step <= 150 else 0.0, 10.0]), done, step, 0)
        sizes.append(len(pickle.dumps(board.sampler.get_state())))
    assert [row.score for row in board.episodes[2:]] == [5] * 28
    assert board.recent_mean == 5
    assert board.solved_episode is None
    assert max(sizes) < sizes[1000] + 100


@pytest.mark.parametrize("length", [1, 30])
def test_wait_for_empty_slot_is_bounded(length):
    board = Scoreboard(2, threshold=8, window=3)
    for step in range(1, 2001):
        is_gone = step >= 1000
        done = np.array([step % 2 == 0, step % 50 == length and not is_gone])
        empty = np.array([False, is_gone or step % 50 >= length])
        board.record(done * np.array([10.0, 0.0]), done, step, 0, empty)
    assert {row.score for row in board.episodes if row.env_steps < 1000} == {5}
    assert board.episodes[-1].score == 10
    assert board.episodes[-1].env_steps == 2000


def test_recent_mean_weighs_agents_equally():
    board = Scoreboard(3)
    for step in range(1, 400):
        done = step % np.array([2, 5, 30]) == 0
        board.record(done * np.array([0.0, 3.0, 9.0]), done, step, 0)
    assert board.is_recent_full
    assert board.recent_mean == pytest.approx(4)


@pytest.mark.parametrize("seed", range(8))
def test_restored_board_continues_identically(seed):
    whole, parts = make_random_env(seed), make_random_env(seed)
    list(whole.episodes(900))
    list(parts.episodes(411))
    restored = Scoreboard(parts.count, num_recent=parts.count)
    restored.set_state(pickle.loads(pickle.dumps(parts.board.get_state())))
    list(parts.episodes(489, restored))
    assert restored.episodes == whole.board.episodes
    assert restored.recent_mean == whole.board.recent_mean


@pytest.mark.parametrize(
    ("lengths", "message"), [((3, 3), "20 episodes of agent 0"), ((10**6,) * 2, "10,000")]
)
def test_non_finite_env_is_refused(lengths, message):
    with pytest.raises(UserError, match=message):
        list(MockEnv(0, [lengths], nan_rate=1).episodes(20_000))
