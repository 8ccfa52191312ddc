"""Unity scenes whose episodes take many steps, after Unity's examples. A solved episode returns about 1."""

import numpy as np

from .games import GAMES, Agent, Archer, alone, one_hot

MOVES = np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])


class Balancer(Agent):
    """Like 3DBall: tilts a plate to keep a ball on it for 100 steps."""

    continuous = 2

    def begin(self):
        self.ball, self.tilt = self.rng.uniform(-1, 1, 2), self.rng.uniform(-0.15, 0.15, 2)
        self.speed, self.age = np.zeros(2), 0

    def sensors(self):
        return [np.concatenate([self.tilt, self.ball, self.speed])]

    def act(self, turn, _):
        self.tilt = np.clip(self.tilt + 0.1 * np.clip(turn, -1, 1), -0.5, 0.5)
        self.speed += 0.7 * self.tilt
        self.ball += 0.1 * self.speed
        self.age += 1
        if abs(self.ball).max() > 2.5:
            return self.end()
        self.add_reward(0.01)
        if self.age == 100:
            self.end(interrupted=True)


class Seeker(Agent):
    """Like Hallway: sees a cue in the first two cells of a corridor, and must take its exit at the end."""

    branches = (4,)

    def begin(self):
        self.cue, self.exit = self.rng.choice([-1, 1], 2)
        self.place = self.age = 0

    def sensors(self):
        return [
            np.array([*one_hot(self.place, 7), self.cue * (self.place < 2), self.exit * (self.place == 6)])
        ]

    def act(self, _, discrete):
        self.age += 1
        self.add_reward(-0.002)
        if discrete[0] < 2:
            self.place = int(np.clip(self.place + 1 - 2 * discrete[0], 0, 6))
        elif self.place == 6:
            self.add_reward(1 if 2 * discrete[0] - 5 == self.cue * self.exit else -0.1)
            return self.end()
        if self.age == 60:
            self.end(interrupted=True)


class Pusher(Agent):
    """Like PushBlock: is rewarded only once it has pushed a block to the wall that is the goal."""

    branches = (5,)

    def begin(self):
        self.block, self.goal, self.age = self.rng.integers(1, 4, 2), MOVES[self.rng.integers(1, 5)], 0
        self.place = self.block
        while (self.place == self.block).all():
            self.place = self.rng.integers(5, size=2)

    def sensors(self):
        return [np.concatenate([self.place / 2 - 1, (self.block - self.place) / 2, self.goal])]

    def act(self, _, discrete):
        move, self.age = MOVES[discrete[0]], self.age + 1
        place = self.place + move
        block = self.block + move * (place == self.block).all()
        if min(*place, *block) >= 0 and max(*place, *block) < 5:
            self.place, self.block = place, block
        self.add_reward(-0.002)
        if (self.block - 2) @ self.goal == 2:
            self.add_reward(1)
            self.end()
        elif self.age == 50:
            self.end(interrupted=True)


class Knight(Agent):
    branches = (3,)

    def sensors(self):
        mates = [
            [each.place / 4 * each.is_alive, each.is_alive] for each in self.game.knights if each is not self
        ]
        return [np.array([self.place / 4, self.game.is_open, self.game.age / 20, *np.ravel(mates)])]

    def act(self, _, discrete):
        self.place = int(np.clip(self.place + discrete[0] - 1, -4, 4))


class Dungeon:
    """Like Dungeon Escape: a knight that meets the dragon dies, and opens the door at the other end.

    Only the group is rewarded, when another knight reaches the door. The ledger has that result as ``Team``.
    """

    def __init__(self, academy):
        self.academy, self.knights = academy, [Knight(academy, "Knight?team=0") for _ in range(3)]
        for knight in self.knights:
            knight.game, knight.group = self, self.knights[0].id + 1
        self.begin()

    def begin(self):
        self.is_open, self.age = False, 0
        for knight in self.knights:
            knight.place, knight.is_alive = int(self.academy.rng.integers(-1, 2)), True

    def asking(self):
        return [knight for knight in self.knights if knight.is_alive]

    def advance(self):
        self.age += 1
        for knight in self.asking():
            if knight.place == -4:
                knight.is_alive, self.is_open = False, True
                knight.end()
        alive = self.asking()
        has_escaped = self.is_open and any(knight.place == 4 for knight in alive)
        if has_escaped or self.age == 20 or not alive:
            for knight in alive:
                knight.add_reward(has_escaped)
                knight.end(interrupted=not has_escaped)
            self.academy.ledger.append(("Team", float(has_escaped), 0))
            self.begin()


class Collector(Agent):
    """Like Sorter: sees numbered tiles in any order, and must visit their places in ascending order."""

    branches = (6,)

    def begin(self):
        self.count = self.rng.integers(3, 6)
        self.tiles = dict(zip(self.rng.permutation(10)[: self.count], self.rng.permutation(6), strict=False))

    def sensors(self):
        entities = np.zeros((8, 16))
        for row, number in enumerate(self.rng.permutation(list(self.tiles)).astype(int)):
            entities[row, [number, 10 + self.tiles[number]]] = 1
        return [entities, np.array([len(self.tiles) / 5])]

    def act(self, _, discrete):
        if is_right := discrete[0] == self.tiles[min(self.tiles)]:
            del self.tiles[min(self.tiles)]
            self.add_reward(1 / self.count)
        if not (is_right and self.tiles):
            self.end()


class Explorer(Agent):
    """Like GridWorld: sees a grid by camera, and must reach the goal and avoid the pit."""

    branches = (5,)

    def begin(self):
        self.place, self.goal, self.pit = (np.array(divmod(k, 4)) for k in self.rng.permutation(16)[:3])
        self.age = 0

    def sensors(self):
        cells = np.full((3, 4, 4), 51 / 255)
        for channel, (row, column) in enumerate((self.pit, self.goal, self.place)):
            cells[channel, row, column] = 1
        return [cells.repeat(12, axis=1).repeat(12, axis=2)]

    def act(self, _, discrete):
        self.place, self.age = np.clip(self.place + MOVES[discrete[0]], 0, 3), self.age + 1
        result = int((self.place == self.goal).all()) - int((self.place == self.pit).all())
        self.add_reward(result - 0.01)
        if result or self.age == 30:
            self.end(interrupted=not result)


class Puller(Archer):
    def add_reward(self, reward):
        self.game.rope += reward * self.side

    def end(self, interrupted=False):
        pass


class Tug:
    """Two groups of two, with hybrid and masked actions. The group that has aimed better wins."""

    def __init__(self, academy):
        self.pullers, self.rope = [Puller(academy, f"Puller?team={k // 2}") for k in range(4)], 0
        for k, puller in enumerate(self.pullers):
            puller.game, puller.side, puller.group = self, 1 - k // 2 * 2, self.pullers[k // 2].id + 1

    def asking(self):
        return self.pullers

    def advance(self):
        if self.pullers[0].shots == 10:
            for puller in self.pullers:
                Agent.add_reward(puller, np.sign(self.rope) * puller.side)
                Agent.end(puller)
            self.rope = 0


class Boss(Archer):
    """First acts at tick 150."""

    def asking(self):
        return [self] if self.academy.tick >= 150 else []


ALL_GAMES = GAMES | {
    "balance": [alone(Balancer)],
    "corridor": [alone(Seeker)],
    "push": [alone(Pusher)],
    "dungeon": [Dungeon],
    "tug": [Tug],
    "tiles": [alone(Collector)],
    "grid": [alone(Explorer)],
    "boss": [alone(Archer), alone(Boss)],
}
