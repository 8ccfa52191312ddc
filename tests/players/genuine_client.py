"""Drive a player, or run a script, with the genuine ``unityagents`` 0.4.0, and print what it saw."""

import json
import runpy
import sys

import grpc
import numpy as np

_server = grpc.server


class LoopbackServer:
    """Server bound to loopback, since the client would listen on every interface."""

    def __init__(self, *args, **kwargs):
        self._real = _server(*args, **kwargs)

    def add_insecure_port(self, address):
        return self._real.add_insecure_port(address.replace("[::]", "127.0.0.1"))

    def __getattr__(self, name):
        return getattr(self._real, name)


def main(executable, port, steps):
    from unityagents import UnityEnvironment

    env = UnityEnvironment(executable, base_port=int(port), seed=7, no_graphics=True)
    try:
        name = env.brain_names[0]
        env.reset(train_mode=True)
        infos = [env.reset(train_mode=True, config={"goal_size": 9.0})[name]]
        rng = np.random.RandomState(0)
        infos += [env.step(rng.uniform(-1, 1, (3, 4)))[name] for _ in range(int(steps))]
    finally:
        env.close()
    fields = ("vector_observations", "rewards", "local_done", "max_reached")
    print(
        json.dumps({field: np.array([getattr(info, field) for info in infos]).tolist() for field in fields})
    )


if __name__ == "__main__":
    grpc.server = LoopbackServer
    if sys.argv[1].endswith(".py"):
        del sys.argv[0]
        runpy.run_path(sys.argv[0], run_name="__main__")
    else:
        main(*sys.argv[1:])
