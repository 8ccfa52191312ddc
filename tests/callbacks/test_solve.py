import gymnasium
import numpy as np
import pytest
import wandb
from stable_baselines3 import A2C, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize

from sb3_control import make_env
from sb3_control.callbacks import SolveCallback
from tests.plugins import Dumps
from tests.wandb_file import logged


class Stairs(gymnasium.Env):
    """Env whose episode k lasts four steps and has return k."""

    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))
    episodes = 0

    def reset(self, *, seed=None, options=None):
        self.episodes, self.age = self.episodes + 1, 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.age += 1
        return np.zeros(1, np.float32), self.episodes / 4, self.age == 4, False, {}


ENVS = {
    "one env": Stairs,
    "bare": lambda: DummyVecEnv([Stairs] * 2),
    "normalized": lambda: VecNormalize(DummyVecEnv([Stairs] * 2)),
    "monitored outside": lambda: VecMonitor(VecNormalize(DummyVecEnv([Stairs] * 2))),
    "shaped": lambda: make_vec_env(
        Stairs, 2, wrapper_class=lambda env: gymnasium.wrappers.ClipReward(env, 0, 0.1)
    ),
}


@pytest.mark.parametrize("algorithm", [A2C, SAC])
@pytest.mark.parametrize("kind", ENVS)
def test_stops_on_raw_returns(algorithm, kind):
    solve, dumps = SolveCallback(threshold=4, window=3), Dumps()
    model = algorithm("MlpPolicy", ENVS[kind](), **({"buffer_size": 100} if algorithm is SAC else {}))
    model.set_logger(Logger(None, [dumps]))
    model.learn(1000, solve)
    assert solve.scores == [1, 2, 3, 4, 5]
    assert solve.solved_episode == 5
    assert model.num_timesteps == 20 * model.n_envs
    assert [row["score/mean"] for row in dumps.rows if "score/mean" in row] == solve.scores


def test_scores_continue_until_model_changes():
    solve, model = SolveCallback(1, 1, stop=False), A2C("MlpPolicy", Stairs())
    model.learn(10, solve).learn(10, solve, reset_num_timesteps=False)
    assert solve.scores == [1, 2, 3, 4, 5]
    assert solve.solved_episode == 1
    model.learn(5, solve).learn(5, solve)  # each resets the env, and interrupts an episode
    assert solve.scores[5:] == [7, 9]
    A2C("MlpPolicy", Stairs()).learn(5, solve)
    assert solve.scores == [1]


def test_logs_to_active_wandb_run(tmp_path):
    solve, env = SolveCallback(), make_env("env.max_episode_steps=10", "env.goal_size=100")
    with wandb.init(dir=tmp_path, settings=wandb.Settings(silent=True, console="off")):
        A2C("MlpPolicy", VecNormalize(env)).learn(400, solve)
    assert solve.scores == pytest.approx([0.4] * 2)
    assert solve.solved_episode is None
    assert [row["score/mean"] for row in logged(tmp_path)[0].history] == solve.scores
