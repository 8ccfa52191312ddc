"""Mistakes that are planted in recipes which otherwise learn, each with the finding that names it."""

import gymnasium as gym


class Units(gym.ObservationWrapper):
    """Observations in other units."""

    def __init__(self, env, factor):
        super().__init__(env)
        self.factor, space = factor, env.observation_space
        self.observation_space = gym.spaces.Box(space.low * factor, space.high * factor)

    def observation(self, observation):
        return observation * self.factor


class Rounded(gym.RewardWrapper):
    def reward(self, reward):
        return int(reward)


class Cost(gym.RewardWrapper):
    def reward(self, reward):
        return -reward


def wrapped(name, arguments=""):
    return f"env.wrappers=[{{_target_:benchmarks.mistakes.{name}{arguments}}}]"


def in_units(factor):
    return f"{wrapped('Units', f',factor:{factor}')} normalize.obs=false"


MISTAKES = {  # env: (finding, recipe, mistake)
    "reacher20": [
        ("saturated_actions", "algo=ddpg", "algo.learning_rate=0.05"),
        ("dead_units", "experiment=ddpg_paper", "net.activation=relu"),
        ("no_updates", "algo=td3", "algo.learning_starts=1000000"),
        ("no_updates", "algo=ppo", "algo.learning_rate=1e-7"),
        ("exploration_swamps_reward", "algo=sac", "algo.ent_coef=5"),
        ("exploration_swamps_reward", "algo=ddpg", "noise.sigma=10"),
        ("no_exploration", "algo=a2c", "algo.policy_kwargs.log_std_init=-6"),
        ("updates_too_large", "algo=ppo", "algo.learning_rate=0.1"),
        ("flat_critic", "algo=td3", "optim.critic_weight_decay=10"),
        ("no_reward", "algo=ppo", wrapped("Rounded")),
        ("no_better_than_random", "algo=a2c", wrapped("Cost")),
    ],
    "crawler": [
        ("updates_too_large", "algo=ppo", "algo.learning_rate=0.02"),
        ("exploration_swamps_reward", "algo=ppo", "algo.policy_kwargs.log_std_init=2"),
        ("dead_units", "algo=td3", "algo.learning_rate=0.05"),  # the recipe's penalty prevents saturation
        ("no_updates", "algo=a2c", "algo.n_steps=100000"),
        ("exploding_values", "algo=ddpg", "algo.tau=1 algo.gamma=0.999 algo.n_steps=1 net.norm=none"),
    ],
    "pendulum": [
        ("badly_scaled_observations", "algo=td3", f"{in_units(1000)} net.norm=none"),
        ("badly_scaled_observations", "algo=sac", in_units(0.00001)),
        ("badly_scaled_rewards", "algo=sac", "reward_scale=1e-7"),
        (
            "collapse",
            "algo=ddpg",
            "optim.schedule.kind=exponential optim.schedule.final=1e5 optim.schedule.steps=25000",
        ),
    ],
}
