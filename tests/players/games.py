"""Small Unity scenes, each of which needs one feature to be solved. The best possible return is 1.

An area has agents. At each tick, those that ``asking`` returns get an action, and then the area advances.
"""

import numpy as np


class Agent:
    continuous, branches, group, decisions = 0, (), 0, 0

    def __init__(self, academy, name):
        self.academy, self.name, self.rng = academy, name, academy.rng
        self.id = next(academy.ids)
        self.reward = self.total = 0.0
        self.begin()

    def begin(self):
        pass

    def forbidden(self):
        return np.zeros(sum(self.branches), bool)

    def asking(self):
        return [self]

    def advance(self):
        pass

    def add_reward(self, reward):
        self.reward += reward
        self.total += reward

    def end(self, interrupted=False):
        self.academy.end(self, interrupted)
        self.begin()


def one_hot(index, size):
    return np.eye(size)[index]


class Archer(Agent):
    """Must pick the arrow of its cue and aim it. One wrong arrow is masked, and one branch has size one."""

    continuous, branches = 1, (3, 1)

    def begin(self):
        self.shots = 0
        self.draw()

    def draw(self):
        self.cue, self.target = self.rng.integers(3), self.rng.uniform(-0.8, 0.8)
        self.hidden = (self.cue + self.rng.integers(1, 3)) % 3

    def sensors(self):
        return [np.append(one_hot(self.cue, 3), self.target)]

    def forbidden(self):
        return np.append(one_hot(self.hidden, 3), 0).astype(bool)

    def act(self, aim, discrete):
        self.add_reward((discrete[0] == self.cue) * max(1 - abs(aim[0] - self.target), 0) / 10)
        self.shots += 1
        self.draw()
        if self.shots == 10:
            self.end()


class Pointer(Archer):
    """Only aims, but also has a branch of size one."""

    branches = (1,)

    def forbidden(self):
        return np.zeros(1, bool)

    def act(self, aim, discrete):
        super().act(aim, [self.cue])


class Walker(Agent):
    """Acts at its own period in a corridor. Both ends terminate, and only the cued one has a positive reward.

    Another agent is spawned in its place some ticks later.
    """

    branches = (3,)

    def begin(self):
        self.place, self.age, self.side = 0, 0, self.rng.choice([-1, 1])
        self.period, self.wait = self.rng.integers(1, 4), self.rng.integers(8)

    def asking(self):
        self.wait -= 1
        if self.wait >= 0:
            return []
        self.wait = self.period - 1
        return [self]

    def sensors(self):
        return [np.array([self.place / 5, self.side])]

    def act(self, _, discrete):
        self.place += discrete[0] - 1
        self.age += 1
        if abs(self.place) == 5:
            self.add_reward(self.place * self.side / 5)
            self.die()
        elif self.age == 30:
            self.die(interrupted=True)

    def die(self, interrupted=False):
        self.end(interrupted)
        self.id = next(self.academy.ids)


class Hallway(Agent):
    """Sees a cue at first, and must name it eight steps later. It acts on every other tick."""

    branches = (2,)

    def begin(self):
        self.cue, self.age = self.rng.choice([-1, 1]), 0

    def asking(self):
        return [self] if self.academy.tick % 2 == 0 else []

    def sensors(self):
        return [np.array([self.cue * (self.age == 0), self.age / 8])]

    def act(self, _, discrete):
        self.age += 1
        if self.age > 8:
            self.add_reward(1 if 2 * discrete[0] - 1 == self.cue else -1)
            self.end()


class Lookout(Agent):
    """Sees a bright and a dim spot by camera. A vector says which one's corner it must name."""

    branches = (4,)

    def begin(self):
        self.age = 0
        self.draw()

    def draw(self):
        self.corners, self.wanted = self.rng.permutation(4)[:2], self.rng.integers(2)

    def sensors(self):
        image = np.zeros((3, 36, 40))
        for corner, color in zip(self.corners, ([255, 255, 200], [150, 20, 21]), strict=True):
            top, left = 4 + 18 * (corner // 2) + self.age % 3, 4 + 20 * (corner % 2) + self.age % 4
            image[:, top : top + 8, left : left + 8] = np.reshape(color, (3, 1, 1)) / 255
        return [image, one_hot(self.wanted, 2)]

    def act(self, _, discrete):
        self.add_reward((discrete[0] == self.corners[self.wanted]) / 10)
        self.age += 1
        self.draw()
        if self.age == 10:
            self.end()


class Steerer(Lookout):
    """Must point up or down at the bright spot, with a continuous action that suits any algorithm."""

    continuous, branches = 1, ()

    def act(self, aim, _):
        self.wanted = 0
        super().act(aim, [self.corners[0] if (aim[0] > 0) == (self.corners[0] < 2) else -1])


class Spotter(Lookout):
    """Has a camera of four by three pixels, of which only the corners matter."""

    def sensors(self):
        image = np.zeros((3, 4, 3))
        for channel, corner in enumerate(self.corners):
            image[channel, 3 * (corner // 2), 2 * (corner % 2)] = 1
        return [image, one_hot(self.wanted, 2)]


class Scout(Walker):
    """Sees its side only at first, and must walk there and then aim. A mask forbids standing still."""

    continuous, branches = 1, (3,)

    def begin(self):
        super().begin()
        self.target = self.rng.uniform(-0.8, 0.8)

    def sensors(self):
        return [np.array([self.side * (self.age == 0), self.age / 5, self.target])]

    def forbidden(self):
        return np.array([False, self.age >= 4, False])

    def act(self, aim, discrete):
        self.age += 1
        if self.age == 5:
            self.add_reward((discrete[0] - 1) * self.side * max(1 - abs(aim[0] - self.target) / 2, 0))
            self.die()


class Sorter(Agent):
    """Sees up to four tiles in any order through a buffer sensor, and must name them in ascending order."""

    branches = (6,)

    def begin(self):
        self.tiles = list(self.rng.permutation(6)[: self.rng.integers(2, 5)])
        self.count = len(self.tiles)

    def sensors(self):
        entities = np.zeros((4, 6))
        entities[: len(self.tiles)] = np.eye(6)[self.rng.permutation(self.tiles).astype(int)]
        return [entities, np.array([len(self.tiles) / 4])]

    def act(self, _, discrete):
        if is_right := discrete[0] == min(self.tiles):
            self.tiles.remove(discrete[0])
            self.add_reward(1 / self.count)
        if not (is_right and self.tiles):
            self.end()


class Wanderer(Agent):
    """Sees three identical cells; the middle one swaps left and right. Only a stochastic policy escapes."""

    branches = (2,)

    def begin(self):
        self.place = self.age = 0

    def sensors(self):
        return [np.ones(1)]

    def act(self, _, discrete):
        move = (2 * discrete[0] - 1) * (-1 if self.place == 1 else 1)
        self.place, self.age = max(self.place + move, 0), self.age + 1
        if self.place == 3 or self.age == 100:
            self.add_reward((self.place == 3) * (1 - self.age / 1000))
            self.end(interrupted=self.place < 3)


class Mark(Agent):
    branches = (9,)

    def sensors(self):
        return [np.concatenate([self.game.board == self.sign, self.game.board == -self.sign])]

    def forbidden(self):
        return self.game.board != 0

    def act(self, _, discrete):
        self.game.board[discrete[0]] = self.sign


class TicTacToe:
    """Team 0 always begins."""

    LINES = np.array([[0, 1, 2], [3, 4, 5], [6, 7, 8], [0, 3, 6], [1, 4, 7], [2, 5, 8], [0, 4, 8], [2, 4, 6]])

    def __init__(self, academy):
        self.board = np.zeros(9, int)
        self.marks = [Mark(academy, f"Mark?team={team}") for team in (0, 1)]
        for mark, sign in zip(self.marks, (1, -1), strict=True):
            mark.game, mark.sign = self, sign

    def asking(self):
        return [self.marks[np.count_nonzero(self.board) % 2]]

    def advance(self):
        sums = self.board[self.LINES].sum(axis=1)
        winner = int(sums.max() == 3) - int(sums.min() == -3)
        if winner or self.board.all():
            for mark in self.marks:
                mark.add_reward(winner * mark.sign)
                mark.end()
            self.board[:] = 0


class Kicker(Agent):
    continuous = 1

    def sensors(self):
        return [np.array([self.game.keeper.place])]

    def act(self, aim, _):
        self.aim = float(np.clip(aim[0], -1, 1))


class Keeper(Agent):
    branches = (3,)

    def begin(self):
        self.place = self.rng.uniform(-1, 1)

    def sensors(self):
        return [np.array([self.place, self.game.kicker.aim])]

    def act(self, _, discrete):
        self.place += 0.7 * (discrete[0] - 1)


class Penalty:
    """Two teams of different behaviors that take turns, and get group rewards."""

    def __init__(self, academy):
        self.kicker, self.keeper = Kicker(academy, "Kicker?team=0"), Keeper(academy, "Keeper?team=1")
        for agent in (self.kicker, self.keeper):
            agent.game, agent.group = self, agent.id + 1
        self.turn = self.kicker

    def asking(self):
        return [self.turn]

    def advance(self):
        if self.turn is self.keeper:
            result = 1 if abs(self.kicker.aim - self.keeper.place) > 0.6 else -1
            for agent, sign in ((self.kicker, 1), (self.keeper, -1)):
                agent.add_reward(sign * result)
                agent.end()
        self.turn = self.keeper if self.turn is self.kicker else self.kicker


def alone(kind, team=0):
    return lambda academy: kind(academy, f"{kind.__name__}?team={team}")


GAMES = {
    "hybrid": [alone(Archer)],
    "idle_branch": [alone(Pointer)],
    "apart": [alone(Walker)],
    "several": [alone(Archer), alone(Walker), alone(Archer), alone(Walker, team=1)],
    "self_play": [TicTacToe],
    "duel": [Penalty],
    "memory": [alone(Hallway)],
    "camera": [alone(Lookout)],
    "steering": [alone(Steerer)],
    "mix": [alone(Scout)],
    "small_camera": [alone(Spotter)],
    "buffer": [alone(Sorter)],
    "aliased": [alone(Wanderer)],
}
