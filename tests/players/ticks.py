"""Mock ML-Agents player whose agents each have their own decision period, as in Unity's Academy.

Quirks, besides the faults of ``World``:

- agents: for each, [period, offset, the tick on which it is enabled, the episodes until it is disabled]
- branches: discrete actions, with masks
- bonus: the reward that comes with an episode's first decision
- grouped: rewards go to the group
- statistics: send statistics, and messages on a custom side channel
- late: ticks for which only a behavior with a camera reports

Agent episode n lasts 3 + n % 3 decisions. The agent observes (n, its decisions so far) and, in a sensor of
rank 2, [[its last action, the seed], [a cue, 0]]. A continuous action earns n. A discrete one earns 1 if its
first branch matches the cue. That branch's last action earns 2, but is masked half of the time.
"""

import itertools
import struct
import sys
import uuid

import numpy as np

from .mlagents import RESET, STEP, read_side_channels
from .wire import at, decode, varint
from .world import World

STATISTICS = uuid.UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520")
PROJECTS_OWN = uuid.UUID(int=7)
NAME, OTHER = "Ticks?team=0", "Early?team=0"


def length(episode):
    return 3 + episode % 3


class Agent:
    def __init__(self, academy, period, offset=0, enabled_at=0, remaining=10**9):
        self.academy, self.period, self.offset, self.enabled_at = academy, period, offset, enabled_at
        self.remaining, self.id = remaining, next(academy.ids)
        self.episode = None

    def begin(self):
        self.episode, self.age, self.action, self.cue = next(self.academy.episode_numbers), 0, 0.0, 0
        self.reward = self.academy.quirks.get("bonus", 0.0)

    def row(self, done=False):
        academy, branches = self.academy, self.academy.branches
        self.cue = int(academy.rng.integers(2))
        first, second = [self.episode % 1000, self.age], [self.action, academy.seed, self.cue, 0]
        sensors = [
            {1: varint(2), 4: {1: np.array(first, "<f4").tobytes()}},
            {1: varint(2) * 2, 4: {1: np.array(second, "<f4").tobytes()}},
        ]
        self.forbidden = np.zeros(sum(branches), bool)
        if branches:
            self.forbidden[[branches[0] - 1, -1]] = academy.rng.integers(2, size=2)
        reward, self.reward = float(self.reward), 0.0
        mask = {11: self.forbidden.tobytes()} if self.forbidden.any() and not done else {}
        field = 15 if academy.quirks.get("grouped") else 7
        return {
            field: reward,
            8: int(done),
            9: int(done and self.episode % 2),
            10: self.id,
            13: sensors,
        } | mask

    def act(self, message):
        branches, self.age = self.academy.branches, self.age + 1
        if not branches:
            self.action = struct.unpack_from("<f", at(message, 6))[0]
            self.reward += self.episode
            return
        discrete = np.array(list(at(message, 7)))
        if self.forbidden[np.cumsum([0, *branches[:-1]]) + discrete].any():
            sys.exit("A masked action was sent.")
        self.action = discrete[0]
        self.reward += 2 if discrete[0] == branches[0] - 1 else discrete[0] == self.cue


class Academy:
    def __init__(self, world, seed):
        self.world, self.quirks, self.seed = world, world.quirks, seed
        self.branches, self.rng = self.quirks.get("branches", []), np.random.default_rng(seed)
        self.ids, self.announced = itertools.count(), set()
        self.reset()

    def reset(self):
        self.tick, self.episode_numbers, self.queued = 0, itertools.count(1), []
        self.agents = [Agent(self, *timing) for timing in self.quirks.get("agents", [[1]] * 3)]

    def report(self):
        """Return the output of the next tick on which some agent reports."""
        while True:
            tick, self.tick = self.tick - self.quirks.get("late", 0), self.tick + 1
            if tick < 0:
                self.asking = []
                return self.output(OTHER, [{10: 99, 13: [{1: varint(8) * 3, 2: 1, 3: b"no PNG"}]}])
            self.asking = [
                agent
                for agent in self.agents
                if agent.remaining and tick >= agent.enabled_at and tick % agent.period == agent.offset
            ]
            for agent in self.asking:
                if agent.episode is None:
                    agent.begin()
            rows, self.queued = [*self.queued, *(agent.row() for agent in self.asking)], []
            if rows:
                return self.output(NAME, rows)

    def output(self, name, rows):
        spec = {2: len(self.branches), 3: bytes(self.branches)} if self.branches else {1: 2}
        brains = {} if name in self.announced else {2: {5: [{7: name, 8: 1, 9: spec}]}}
        self.announced.add(name)
        return {1: {2: [{1: name, 2: {1: rows}}], 3: self.side_channels()}} | brains

    def side_channels(self):
        if not self.quirks.get("statistics"):
            return b""
        metrics = [(b"Goal/Mean", 2, 0), (b"Goal/Mean", 4, 0), (b"Tick", self.tick, 1), (b"Count", 1, 2)]
        bodies = [struct.pack(f"<i{len(name)}sfi", len(name), name, *rest) for name, *rest in metrics]
        messages = [*((STATISTICS, body) for body in bodies), (PROJECTS_OWN, struct.pack("<i", self.tick))]
        return b"".join(channel.bytes_le + struct.pack("<i", len(body)) + body for channel, body in messages)

    def act(self, command):
        actions = {at(entry, 1).decode(): decode(at(entry, 2))[1] for entry in decode(command)[1]}
        self.world.steps += 1
        for agent, message in zip(self.asking, actions.get(NAME, []), strict=True):
            agent.act(message)
            if agent.age == length(agent.episode):
                self.queued.append(agent.row(done=True))
                agent.episode, agent.remaining = None, agent.remaining - 1


def main():
    world = World("UnityToExternalProto", "--mlagents-port")
    seed, command = world.greet(
        {1: "Academy", 2: "1.5.0", 7: world.quirks.get("package", "3.0.0"), 8: {1: 1, 4: 1}}
    )
    academy = Academy(world, seed)
    while (kind := at(command, 4, default=STEP)) in (STEP, RESET):
        read_side_channels(world, at(command, 5))
        if kind == RESET:
            academy.reset()
        else:
            academy.act(command)
        command = at(world.call(academy.report()), 1)


if __name__ == "__main__":
    main()
