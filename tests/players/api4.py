"""Mock of the course's players, with their quirks."""

from pathlib import Path

import numpy as np

from .wire import at, decode
from .world import World

STEP, RESET = 0, 1


def brain(world, name):
    quirks = world.quirks
    cameras = [{1: 84, 2: 84}] if quirks.get("camera") else []
    labels = [""] * world.sizes[1]
    continuous = int(not quirks.get("discrete"))
    return {
        1: world.sizes[0],
        2: 1,
        3: world.sizes[1],
        4: cameras,
        5: labels,
        6: continuous,
        7: 1,
        8: name,
        9: 2,
    }


def main():
    world = World("UnityToExternal", "--port")
    Path("unity-environment.log").write_text("overwritten at every launch")
    names = ["ReacherBrain", "OtherBrain"][: 1 + bool(world.quirks.get("second_brain"))]
    parameters = {"goal_size": 5.0, "goal_speed": 1.0}
    greeting = {
        1: "Academy",
        2: world.quirks.get("version", "API-4"),
        5: [brain(world, name) for name in names],
        6: {1: [{1: name, 2: value} for name, value in parameters.items()]},
    }
    (seed, command), resets = world.greet(greeting), 0
    sent = [{1: bytes(4 * world.sizes[1])}] * world.count
    reward, done, timed_out = np.zeros((3, world.count))
    while (kind := at(command, 4, default=STEP)) in (STEP, RESET):
        if kind == RESET:  # the rewards and flags of the step before stay in the report
            print("is_training", at(command, 3, default=0))
            if resets:  # the first reset's parameters are ignored
                parameters |= {
                    at(entry, 1).decode(): at(entry, 2, default=0.0) for entry in decode(at(command, 2))[1]
                }
                world.configure(parameters)
            obs, resets = world.scene.reset(None if resets else seed), resets + 1
        else:
            actions = {at(entry, 1).decode(): decode(at(entry, 2))[1] for entry in decode(command)[1]}
            assert sorted(actions) == sorted(names)
            by_agent = dict(zip(world.order, actions[names[0]], strict=False))
            sent = [
                {field: at(by_agent[i], field, default=b"") for field in (1, 2, 3)} for i in sorted(by_agent)
            ]
            step = world.advance([at(action, 1) for action in actions[names[0]]])
            obs, reward, done, timed_out = (
                step.obs,
                step.reward,
                step.terminated | step.truncated,
                step.truncated,
            )
        agents = [
            {
                1: world.floats(obs[i]),
                4: sent[i][1],
                5: sent[i].get(2, b""),
                6: sent[i].get(3, b""),
                7: float(reward[i]),
                8: int(done[i]),
                9: int(timed_out[i]),
                10: world.ids[i],
            }
            for i in world.order
        ]
        command = at(world.call({1: {2: [{1: name, 2: {1: agents}} for name in names]}}), 1)


if __name__ == "__main__":
    main()
