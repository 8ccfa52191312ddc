"""Course code that runs under the genuine ``unityagents`` and under ours, and prints all that it saw."""

import json
import sys

import numpy as np
import unityagents
from unityagents import UnityEnvironment

ENV = "academy_name brain_names external_brain_names number_brains number_external_brains logfile_path"


def typed(value):
    """Return ``value`` with the type of everything in it."""
    if isinstance(value, np.ndarray):
        return ["ndarray", str(value.dtype), list(value.shape), value.tolist()]
    if isinstance(value, list) or "Repeated" in type(value).__name__:  # protobuf's own list
        return ["list", list(map(typed, value))]
    if isinstance(value, dict):
        return ["dict", {key: typed(item) for key, item in value.items()}]
    if hasattr(value, "__dict__"):
        return [type(value).__name__, typed(vars(value))]
    return [type(value).__name__, value]


def attempt(call, *arguments, **options):
    try:
        return typed(call(*arguments, **options))
    except unityagents.UnityException as error:
        return type(error).__name__


def main(executable, port):
    env = UnityEnvironment(executable, base_port=int(port) - 1, worker_id=1, seed=7, no_graphics=True)
    name, rng = env.brain_names[0], np.random.RandomState(0)
    seen = [
        typed(env.brains),
        typed(env.global_done),
        *(typed(getattr(env, key)) for key in ENV.split()),
        attempt(env.step, [0.0] * 8),
    ]
    seen.append(attempt(env.reset, train_mode=True, config={"goal_size": 9.0}))
    actions = rng.uniform(-2, 2, (4, 2))
    for given in (
        actions,
        actions.ravel(),
        actions.tolist(),
        list(actions),
        {name: actions},
        None,
        actions[1:],
    ):
        seen.append(attempt(env.step, given))
    seen += [attempt(env.step, {"Nobody": actions}), attempt(env.step, actions, [0.5] * 8, "hello")]
    seen += [
        attempt(env.reset, False, config) for config in ({"goal": 1.0}, {"goal_size": "9"}, {"goal_size": 2})
    ]
    seen += [attempt(env.step, actions), typed(env.global_done), attempt(env.close)]
    seen += [attempt(env.step, actions), attempt(env.reset), attempt(env.close)]
    print("SEEN", json.dumps(seen))


if __name__ == "__main__":
    main(*sys.argv[1:])
