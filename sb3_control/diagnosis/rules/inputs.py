"""These rules find faults in what learning is given: updates, rewards and observations."""

from ..reading import RunFigures
from ..remedies import USUAL_RATE, rate, rewards_near_one, suggestion


def no_updates(run: RunFigures) -> str | None:
    return _late_start(run) or _rare_updates(run) or _tiny_rate(run)


def _late_start(run: RunFigures) -> str | None:
    algo = run.config.algo
    first = (algo.learning_starts or 0) if algo.off_policy else (algo.n_steps or 0) * run.agents
    has_waited = run["env_steps"] >= 50_000 and run.steps >= 3000
    if run["updates"] != 0 or first <= run["env_steps"] or not (has_waited or first > 25_000 * run.agents):
        return None
    rollout = max(2048 // run.agents, 32) if algo.batch_size else 16
    sooner = (
        f"algo.learning_starts={max(250 * run.agents, 1000)}"
        if algo.off_policy
        else f"algo.n_steps={rollout}"
    )
    return (
        f"There has been no update in {run['env_steps']:,.0f} env steps, "
        f"and the first comes at {first:,}. {suggestion(sooner)}"
    )


def _rare_updates(run: RunFigures) -> str | None:
    algo = run.config.algo
    steps = run.steps - (algo.learning_starts or 0) / run.agents
    if not (algo.off_policy and steps >= 3000 and run["updates"] < steps / 200):
        return None
    return (
        f"There have been {run['updates']:,.0f} update(s) for {run['env_steps']:,.0f} transitions. "
        f"{suggestion('algo.train_freq=1', 'algo.gradient_steps=1')}"
    )


def _tiny_rate(run: RunFigures) -> str | None:
    config, least = run.config, 3e-6
    now = rate(config) * config.optim.schedule.factor(int(run["env_steps"]))
    critic = config.optim.critic_learning_rate or rate(config)
    higher = {
        f"algo.learning_rate={USUAL_RATE / 2:g}": rate(config) <= least,
        "optim.schedule.kind=constant": now <= least < rate(config),
        f"optim.critic_learning_rate={USUAL_RATE:g}": critic <= least < rate(config),
    }
    if not any(higher.values()):
        return None
    advice = suggestion(*(override for override, is_needed in higher.items() if is_needed))
    return f"At a rate of {min(now, critic):.2g}, updates barely move the weights. {run.standing} {advice}"


def no_reward(run: RunFigures) -> str | None:
    config, lives = run.config, run["episode"] * run.agents
    if run.steps < 3000 or lives < 30:
        return None
    if run["score/range"] > 0 and run.largest_reward == 0 and config.env.wrappers:
        return (
            f"The task's scores span {run['score/range']:.3g}, but in {run['env_steps']:,.0f} env steps "
            f"no reward has come through env.wrappers. {suggestion('env.wrappers=[]')}"
        )
    if run["score/range"] != 0:
        return None
    longer = f" {suggestion('env.max_episode_steps=null')}" if config.env.max_episode_steps else ""
    return (
        f"All {lives:,.0f} lives have scored {run.score:.4g}, so no action has been better than another. "
        f"Check that the task pays rewards; if they are rare, add hints with env.wrappers, "
        f"or start easier with env.curriculum.{longer}"
    )


def badly_scaled_observations(run: RunFigures) -> str | None:
    size = run["obs/largest"]
    if run.config.normalize.obs or not (size > 100 or size < 0.01):
        return None
    return (
        f"The largest observation is typically {size:.3g} in size, where networks expect about 1. "
        f"{suggestion('normalize.obs=true')}"
    )


def badly_scaled_rewards(run: RunFigures) -> str | None:
    size = run.largest_reward
    if not (size > 1000 or 0 < size < 1e-4):
        return None
    return (
        f"The largest reward that is learnt from has a size of {size:.3g}, where a critic expects about 1. "
        f"{suggestion(*rewards_near_one(run.config, size))}"
    )
