"""Parts shared by the mock players: the env, the faults and the connection."""

import contextlib
import json
import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import grpc
import numpy as np

from . import wire


class Counter:
    """Env that starts quickly. An agent observes (index, age, last action, seed), and earns 1 per step.

    Agent 0 terminates at the age ``lengths[0]``. The others are truncated at theirs.
    """

    goal_size = goal_speed = None

    def __init__(self, lengths):
        self.lengths = np.array(lengths)

    def reset(self, seed=None):
        self.seed = getattr(self, "seed", 0) if seed is None else seed
        self.obs = np.array([[agent, 0, 0, self.seed] for agent in range(len(self.lengths))], np.float32)
        return self.obs.copy()

    def step(self, actions):
        self.obs[:, 1] += 1
        self.obs[:, 2] = actions[:, 0]
        final_obs, done = self.obs.copy(), self.obs[:, 1] >= self.lengths
        self.obs[done, 1:3] = 0
        terminated = done & (np.arange(len(done)) == 0)
        return SimpleNamespace(
            obs=self.obs.copy(),
            reward=np.ones(len(done)),
            terminated=terminated,
            truncated=done & ~terminated,
            final_obs=final_obs,
        )


class World:
    """State of a mock player, configured by the quirks, which are JSON in the first argument.

    - task (counter, reacher or crawler), agents, lives (each agent's episode length): the env
    - version, camera, discrete, hybrid, second_brain: what the player declares
    - shuffle: shuffle the order of each report
    - new_ids: give an agent a new id for each episode
    - partial: one agent skips a decision
    - nan_at: the step with a NaN
    - fault (exit, stall, garbage, huge or short), fault_at (step; 0 is at launch), fault_times (launches)
    - only_seed: the seed of the one player that is faulty
    - stop_at: the step at which Stop is pressed
    - sleep: seconds that a step takes
    """

    def __init__(self, service, port_flag):
        self.quirks = quirks = json.loads(sys.argv[1])
        self.steps, self.rng = 0, np.random.default_rng(0)
        if "-logFile" in sys.argv:
            sys.stdout = Path(sys.argv[sys.argv.index("-logFile") + 1]).open("w", buffering=1)  # noqa: SIM115
        print("stand-in", os.getpid(), *sys.argv[2:])
        with Path("launches").open("a") as launches:
            launches.write("x")
            self.faulty = launches.tell() <= quirks.get("fault_times", 99)
        self.inject_fault(b"")
        task = quirks.get("task", "counter")
        if task == "counter":
            self.scene, self.sizes = Counter(quirks.get("lives", [3, 5, 5, 5])), (4, 2)
        else:
            from sb3_control import wrappers

            self.scene = getattr(wrappers, f"{task.title()}Scene")(quirks.get("agents", 20))
            self.sizes = (*self.scene.observation_space.shape, *self.scene.action_space.shape)
        self.count = len(self.scene.reset())
        self.ids = [-7 - 13 * agent if agent % 2 else 900 - agent for agent in range(self.count)]
        self.order = list(range(self.count))
        port = sys.argv[sys.argv.index(port_flag) + 1]
        channel = grpc.insecure_channel(f"localhost:{port}")  # through http_proxy, unless it is exempt
        self.calls = 0
        self._exchange = channel.unary_unary(f"/communicator_objects.{service}/Exchange")

    def inject_fault(self, message):
        fault = (
            self.quirks.get("fault") if self.faulty and self.steps == self.quirks.get("fault_at", 0) else None
        )
        if fault == "exit":
            os._exit(3)
        if fault == "stall":
            time.sleep(600)
        if fault == "huge":
            return message + wire.encode({15: bytes(40 * 2**20)})
        return b"\xff\xfe\xfd" if fault == "garbage" else message

    def call(self, output=None):
        """Send a report, and return the body of the command."""
        self.calls += 1
        if self.steps == self.quirks.get("stop_at"):
            with contextlib.suppress(grpc.RpcError):
                self._exchange(wire.encode({1: {1: 400}}))
            sys.exit(0)
        try:
            answer = self._exchange(
                self.inject_fault(wire.encode({1: {1: 200}} | ({2: output} if output else {})))
            )
        except grpc.RpcError:
            self.quit(1)
        if wire.at(answer, 1, 1) != 200:
            print("asked to quit")
            self.quit(0)
        return wire.at(answer, 3)

    def quit(self, code):
        """Exit, unless the handshake failed: then a real player keeps running."""
        time.sleep(600 if self.calls <= 2 else 0)
        sys.exit(code)

    def greet(self, greeting):
        """Return the seed, and the first command."""
        answer = self.call({2: greeting})
        seed = wire.at(answer, 2, 1, default=0)
        print("seed", seed, "num_areas", wire.at(answer, 2, 5, default=0))
        self.faulty &= self.quirks.get("only_seed", seed) == seed
        return seed, wire.at(self.call(), 1)

    def advance(self, floats):
        """Step the env with packed actions, given in the order of the latest report."""
        actions = np.empty((self.count, self.sizes[1]), np.float32)
        actions[self.order] = [np.frombuffer(action, "<f4") for action in floats]
        step = self.scene.step(actions)
        self.steps += 1
        time.sleep(self.quirks.get("sleep", 0))
        if self.steps == self.quirks.get("nan_at"):
            step.reward[3] = step.obs[2, 0] = np.nan
        if self.quirks.get("shuffle"):
            self.order = self.rng.permutation(self.count).tolist()
        if self.quirks.get("partial"):
            self.order = self.order[1:]
        return step

    def floats(self, obs):
        short = self.quirks.get("fault") == "short" and self.faulty and self.steps == self.quirks["fault_at"]
        return obs[: -1 if short else None].astype("<f4").tobytes()

    def configure(self, parameters):
        print("parameters", json.dumps(parameters, sort_keys=True))
        for name, value in parameters.items():
            setattr(self.scene, name, value)
