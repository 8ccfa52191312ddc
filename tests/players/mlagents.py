"""Mock of a current ML-Agents player, with its quirks."""

import struct
import uuid

import numpy as np

from .wire import at, decode, varint
from .world import World

STEP, RESET = 0, 1
PARAMETERS = uuid.UUID("534c891e-810f-11ea-a9d0-822485860400")
ENGINE, TIME_SCALE = uuid.UUID("e951342c-4f7e-11ea-b238-784f4387d1f7"), 2


def read_side_channels(world, data):
    parameters = {}
    while data:
        channel, size = uuid.UUID(bytes_le=data[:16]), struct.unpack_from("<i", data, 16)[0]
        message, data = data[20 : 20 + size], data[20 + size :]
        if channel == PARAMETERS:
            end = 4 + struct.unpack_from("<i", message)[0]
            name, is_sampler = message[4:end].decode(), struct.unpack_from("<i", message, end)[0]
            if is_sampler:
                print("sampler", name, *struct.unpack_from("<iff", message, end + 8))
            else:
                parameters[name] = struct.unpack_from("<f", message, end + 4)[0]
        elif channel == ENGINE and struct.unpack_from("<i", message)[0] == TIME_SCALE:
            print("time_scale", struct.unpack_from("<f", message, 4)[0])
    if parameters:
        world.configure(parameters)


def info(world, agent, obs, reward=0.0, done=False, timed_out=False):
    """Return an agent's message, with the observation split over two sensors."""
    sensors = [{1: varint(len(part)), 4: {1: world.floats(part)}} for part in (obs[:2], obs[2:])]
    if world.quirks.get("camera"):
        sensors.append({1: varint(84) * 2 + varint(3), 2: 1, 3: b"not even a PNG"})
    return {7: float(reward), 8: int(done), 9: int(timed_out), 10: world.ids[agent], 13: sensors}


def main():
    world = World("UnityToExternalProto", "--mlagents-port")
    quirks = world.quirks
    names = ["Reacher?team=0", "Other?team=0"][: 1 + bool(quirks.get("second_brain"))]
    spec = {1: world.sizes[1]} | ({2: 1, 3: varint(3)} if quirks.get("hybrid") else {})
    greeting = {1: "Academy", 2: quirks.get("version", "1.5.0"), 7: "2.3.0", 8: {1: 1, 4: 1}}
    (seed, command), resets = world.greet(greeting), 0

    def report(agents, brains=None):
        return at(world.call({1: {2: [{1: name, 2: {1: agents}} for name in names]}} | (brains or {})), 1)

    while (kind := at(command, 4, default=STEP)) in (STEP, RESET):
        read_side_channels(world, at(command, 5))
        if kind == RESET:
            obs, resets = world.scene.reset(None if resets else seed), resets + 1
            brains = {2: {5: [{7: name, 8: 1, 9: spec} for name in names]}} if resets == 1 else {}
            command = report([info(world, agent, obs[agent]) for agent in world.order], brains)
            continue
        actions = {at(entry, 1).decode(): decode(at(entry, 2))[1] for entry in decode(command)[1]}
        step = world.advance([at(action, 6) for action in actions[names[0]]])
        done, ends = step.terminated | step.truncated, {}
        for agent in np.flatnonzero(done).tolist():
            ends[agent] = info(
                world, agent, step.final_obs[agent], step.reward[agent], True, step.truncated[agent]
            )
            world.ids[agent] += 1000 * bool(quirks.get("new_ids"))
        # A termination is reported at once, between decisions.
        for agent in np.flatnonzero(step.terminated).tolist():
            report([ends.pop(agent)])
        rewards = np.where(done, 0.0, step.reward)
        command = report([*ends.values(), *(info(world, i, step.obs[i], rewards[i]) for i in world.order)])


if __name__ == "__main__":
    main()
