"""Mock ML-Agents player that runs one of ``ALL_GAMES``, and logs each agent episode's return to a ledger.

Quirks, besides the faults of ``World``:

- game, areas: the game, and its number of training areas
- package: Unity's package version; 2.x declares images with the channels last
- floats, grey, stacked: the camera's format
- more_at: the tick from which there are three times as many areas
- nan_from: the tick from which observations are NaN
- names: other names for the behaviors
"""

import functools
import io
import itertools
import json
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

from .episodic import ALL_GAMES
from .mlagents import RESET, STEP, read_side_channels
from .wire import at, decode, varint
from .world import World


class Academy:
    """Stepper of the areas, as in Unity. A row is an agent's report, with its sensors as arrays."""

    def __init__(self, quirks, seed):
        self.quirks, self.rng, self.ids = quirks, np.random.default_rng(seed), itertools.count()
        self.ledger, self.has_acted = [], False
        self.reset()

    def reset(self):
        self.tick, self.queued, self.areas, self.frames = 0, [], [], {}
        self.add_areas(self.quirks.get("areas", 16))

    def add_areas(self, count):
        self.areas += [
            make(self) for make in itertools.islice(itertools.cycle(ALL_GAMES[self.quirks["game"]]), count)
        ]

    def row(self, agent, done=False, interrupted=False):
        agent.name = self.quirks.get("names", {}).get(agent.name, agent.name)
        reward, agent.reward = float(agent.reward), 0.0
        sensors = [self.camera(agent, each) if each.ndim == 3 else each for each in agent.sensors()]
        ends = {"done": done, "interrupted": interrupted, "forbidden": agent.forbidden()}
        if self.tick > self.quirks.get("nan_from", np.inf):
            sensors = [np.nan * each for each in sensors]
        return {"agent": agent, "id": agent.id, "reward": reward, "sensors": sensors, **ends}

    def camera(self, agent, image):
        if not self.quirks.get("stacked"):
            return image
        before = self.frames.get(agent.id, 0 * image)
        self.frames[agent.id] = image
        return np.concatenate([before, image])

    def end(self, agent, interrupted):
        self.queued.append(self.row(agent, done=True, interrupted=interrupted))
        self.frames.pop(agent.id, None)
        self.ledger.append((agent.name, float(agent.total), agent.decisions))
        agent.total = agent.decisions = 0

    def report(self):
        """Return the rows of the next tick on which some agent reports, by behavior."""
        while True:
            if self.tick == self.quirks.get("more_at"):
                self.add_areas(2 * len(self.areas))
            asking = [agent for area in self.areas for agent in area.asking()]
            rows, self.queued = [*self.queued, *map(self.row, asking)], []
            self.tick += 1
            if rows:
                by_name = defaultdict(list)
                for row in rows:
                    by_name[row["agent"].name].append(row)
                return by_name

    def act(self, actions):
        """Apply (requesting row, continuous actions, discrete actions) triples, and advance the areas."""
        for row, continuous, discrete in actions:
            agent = row["agent"]
            if agent.branches and row["forbidden"][np.cumsum([0, *agent.branches[:-1]]) + discrete].any():
                sys.exit("A masked action was sent.")
            agent.decisions += 1
            self.has_acted |= any(continuous)
            agent.act(continuous, discrete)
        for area in self.areas:
            area.advance()


def as_observed(image, quirks):
    """Return what a camera writes as floats."""
    return image.reshape(-1, 3, *image.shape[1:]).mean(axis=1) if quirks.get("grey") else image


@functools.cache
def png(pixels, height, width):
    file = io.BytesIO()
    Image.fromarray(np.frombuffer(pixels, np.uint8).reshape(height, width, 3)).save(file, "PNG")
    return file.getvalue()


def sensor_message(values, quirks):
    if values.ndim == 1:
        return {1: varint(len(values)), 4: {1: values.astype("<f4").tobytes()}, 6: varint(1), 8: "Vector"}
    if values.ndim == 2:
        return {1: bytes(values.shape), 4: {1: values.astype("<f4").tobytes()}, 6: bytes([4, 1]), 8: "Buffer"}
    seen, is_last = as_observed(values, quirks), quirks.get("package", "3").startswith("2")
    seen = seen.transpose(1, 2, 0) if is_last else seen
    declared = {
        1: b"".join(map(varint, seen.shape)),
        6: bytes([2, 2, 1] if is_last else [1, 2, 2]),
        8: "Camera",
    }
    if quirks.get("floats"):
        # These packages declare the channels first, and write them last.
        seen = seen.transpose(1, 2, 0) if quirks.get("package", "3.0.0")[:5] in ("3.0.0", "4.0.0") else seen
        return declared | {4: {1: seen.astype("<f4").tobytes()}}
    frames = np.rint(255 * values).astype(np.uint8).reshape(-1, 3, *values.shape[1:]).transpose(0, 2, 3, 1)
    targets = [channel // 3 if quirks.get("grey") else channel for channel in range(len(values))]
    data = b"".join(png(frame.tobytes(), *values.shape[1:]) for frame in frames)
    return declared | {2: 1, 3: data, 5: bytes(targets)}


def row_message(row, quirks):
    group, sensors = row["agent"].group, [sensor_message(each, quirks) for each in row["sensors"]]
    mask = {11: row["forbidden"].tobytes()} if row["forbidden"].any() and not row["done"] else {}
    rewards = {14: group, 15: row["reward"]} if group else {7: row["reward"]}
    return {8: int(row["done"]), 9: int(row["interrupted"]), 10: row["id"], 13: sensors} | rewards | mask


def output(by_name, announced, quirks):
    brains = []
    for name in by_name.keys() - announced:
        agent = by_name[name][0]["agent"]
        spec = {1: agent.continuous, 2: len(agent.branches), 3: bytes(agent.branches)}
        brains.append({7: name, 8: 1, 9: spec})
    announced.update(by_name)
    infos = [{1: name, 2: {1: [row_message(row, quirks) for row in rows]}} for name, rows in by_name.items()]
    return {1: {2: infos}} | ({2: {5: brains}} if brains else {})


def actions_of(command, by_name):
    for entry in sorted(decode(command)[1], key=lambda entry: at(entry, 1)):  # A map has no order.
        asking = [row for row in by_name[at(entry, 1).decode()] if not row["done"]]
        for row, message in zip(asking, decode(at(entry, 2))[1], strict=True):
            fields = decode(message)
            yield row, np.frombuffer(b"".join(fields[6]), "<f4"), list(b"".join(fields[7]))


def main():
    world = World("UnityToExternalProto", "--mlagents-port")
    quirks, capabilities = world.quirks, dict.fromkeys(range(1, 8), 1)
    seed, command = world.greet(
        {1: "Academy", 2: "1.5.0", 7: quirks.get("package", "3.0.0"), 8: capabilities}
    )
    academy, announced, rows = Academy(quirks, seed), set(), {}
    with Path(f"ledger-{seed}.jsonl").open("w", buffering=1) as ledger:
        while (kind := at(command, 4, default=STEP)) in (STEP, RESET):
            read_side_channels(world, at(command, 5))
            if kind == RESET:
                academy.reset()
                ledger.write('["reset"]\n')
            else:
                world.steps += 1
                academy.act(actions_of(command, rows))
            if academy.has_acted and world.steps < 200:
                Path("acted").touch()
            if academy.ledger:
                ledger.write("".join(f"{json.dumps(episode)}\n" for episode in academy.ledger))
                academy.ledger.clear()
            rows = academy.report()
            command = at(world.call(output(rows, announced, quirks)), 1)


if __name__ == "__main__":
    main()
