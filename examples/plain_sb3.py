"""Our env and solve rule in an ordinary SB3 script: ``python plain_sb3.py [ENV_STEPS]``."""

import sys

from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

from sb3_control import evaluate, make_env
from sb3_control.callbacks import SolveCallback

budget = int(sys.argv[1]) if len(sys.argv) > 1 else 5_000_000

env = VecNormalize(make_env("env=reacher20"), gamma=0.9)
network = {"net_arch": [128, 128], "log_std_init": -1}
model = PPO("MlpPolicy", env, n_steps=128, batch_size=512, n_epochs=5, gamma=0.9, policy_kwargs=network)

solve = SolveCallback(threshold=30, window=100)
model.learn(budget, callback=solve)
env.close()

print(f"Episodes: {len(solve.scores)}; solved at: {solve.solved_episode}")
print(evaluate(model, "env=reacher20", episodes=1))
