"""This package says what can be wrong with a run. A rule returns its finding's message, or None.

The limits lie between what the mistakes of ``benchmarks/mistakes.py`` show, and what slow recipes do.
"""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

from ..config.schema import Config
from ..runs.storage import Finding
from ..scoring.episodes import reaches
from ..wrappers import State
from .metrics import RunMetrics

# MERGED: This module holds the overrides that findings suggest, each for a given config.

USUAL_RATE = 1e-3


def suggestion(*overrides: str) -> str:
    return f"Try {' '.join(dict.fromkeys(overrides))}"


def rate(config: Config) -> float:
    return config.algo.learning_rate or USUAL_RATE


def unusual(config: Config) -> list[str]:
    """Return usual values for those settings that are far from any, and make learning unstable."""
    algo, optim = config.algo, config.optim
    gamma = 0.99 if algo.gamma is None else algo.gamma
    suspects = {
        "optim.schedule.final=0.1": optim.schedule.kind != "constant" and optim.schedule.final > 1,
        f"algo.learning_rate={USUAL_RATE / 2:g}": rate(config) > 2 * USUAL_RATE,
        f"optim.critic_learning_rate={USUAL_RATE:g}": (optim.critic_learning_rate or 0) > 5 * USUAL_RATE,
        "optim.actor_weight_decay=0": optim.actor_weight_decay > 1e-3,
        "optim.critic_weight_decay=0": optim.critic_weight_decay > 1e-3,
        "algo.gamma=0.95": not 0.5 <= gamma < 0.999,
        "algo.tau=0.02": not 1e-4 <= (algo.tau or 0.02) <= 0.2,
        "algo.batch_size=128": (algo.batch_size or 128) < 16,
        "algo.buffer_size=200000": (algo.buffer_size or math.inf) < 5000,
        "algo.n_epochs=5": (algo.n_epochs or 5) > 30,
        "algo.clip_range=0.2": not 0.01 <= (algo.clip_range or 0.2) <= 0.5,
    }
    return [override for override, is_far in suspects.items() if is_far]


def steadier(config: Config) -> list[str]:
    return unusual(config) or [f"algo.learning_rate={rate(config) / 3:.2g}"]


def steadier_network(config: Config, role: str) -> list[str]:
    """If no setting is far off: no decay, units that cannot die, or a lower rate for that network."""
    if far := unusual(config):
        return far
    if getattr(config.optim, f"{role}_weight_decay"):
        return [f"optim.{role}_weight_decay=0"]
    if (config.net.activation or ("relu" if config.algo.off_policy else "tanh")) == "relu":
        return ["net.activation=leaky_relu"]
    if role == "actor":
        return steadier(config)
    return [f"optim.critic_learning_rate={(config.optim.critic_learning_rate or rate(config)) / 3:.2g}"]


def log_std_for(config: Config, noise: float) -> str:
    """Return the override for an on-policy algorithm whose actions have this noise now."""
    log_std = (config.algo.policy_kwargs.log_std_init or 0) + math.log(0.6 / max(noise, 1e-30))
    return f"algo.policy_kwargs.log_std_init={log_std:.1f}"


def more_exploration(config: Config, noise: float) -> list[str]:
    algo = config.algo
    if not algo.off_policy:
        began_narrow = (algo.policy_kwargs.log_std_init or 0) < -3
        return [log_std_for(config, noise)] if began_narrow else unusual(config) or ["algo.ent_coef=0.01"]
    if algo.ent_coef is not None:
        return ["algo.ent_coef=auto_0.01", "algo.target_entropy=auto"]
    if config.noise.kind == "none":
        return ["noise.kind=gaussian", "noise.sigma=0.5"]
    if config.noise.sigma >= 0.1:
        return ["noise.schedule.kind=constant"]
    return [f"noise.sigma={0.2 if config.noise.kind == 'ou' else 0.5}"]


def less_exploration(config: Config, noise: float) -> list[str]:
    algo = config.algo
    if algo.off_policy:
        return ["noise.kind=gaussian", "noise.sigma=0.5"]
    if (algo.policy_kwargs.log_std_init or 0) > 0:
        return [log_std_for(config, noise)]
    return unusual(config) or ["algo.ent_coef=0" if algo.ent_coef else log_std_for(config, noise)]


def rewards_near_one(config: Config, largest: float) -> list[str]:
    if config.normalize.reward:
        return ["reward_scale=1", "normalize.return_spread=1"]
    return [f"reward_scale={config.reward_scale / largest:.2g}"]


def further_sight(config: Config) -> list[str]:
    """A run that has settled for too little either does not look far enough ahead, or has not explored."""
    horizon = config.optim.gamma_schedule
    if (1 - (config.algo.gamma or 0.99)) * horizon.factor(horizon.steps) > 0.002:
        return ["algo.gamma=0.999", *([] if config.algo.off_policy else ["algo.gae_lambda=0.95"])]
    return ["curiosity.rnd=0.001", f"seed={config.seed + 1}"]


# MERGED: These rules find faults in what learning is given: updates, rewards and observations.


def no_updates(run: RunMetrics) -> str | None:
    return _late_start(run) or _rare_updates(run) or _tiny_rate(run)


def _late_start(run: RunMetrics) -> str | None:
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


def _rare_updates(run: RunMetrics) -> str | None:
    algo = run.config.algo
    steps = run.steps - (algo.learning_starts or 0) / run.agents
    if not (algo.off_policy and steps >= 3000 and run["updates"] < steps / 200):
        return None
    return (
        f"There have been {run['updates']:,.0f} update(s) for {run['env_steps']:,.0f} transitions. "
        f"{suggestion('algo.train_freq=1', 'algo.gradient_steps=1')}"
    )


def _tiny_rate(run: RunMetrics) -> str | None:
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


def no_reward(run: RunMetrics) -> str | None:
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


def badly_scaled_observations(run: RunMetrics) -> str | None:
    size = run["obs/largest"]
    if run.config.normalize.obs or not (size > 100 or size < 0.01):
        return None
    return (
        f"The largest observation is typically {size:.3g} in size, where networks expect about 1. "
        f"{suggestion('normalize.obs=true')}"
    )


def badly_scaled_rewards(run: RunMetrics) -> str | None:
    size = run.largest_reward
    if not (size > 1000 or 0 < size < 1e-4):
        return None
    return (
        f"The largest reward that is learnt from has a size of {size:.3g}, where a critic expects about 1. "
        f"{suggestion(*rewards_near_one(run.config, size))}"
    )


# MERGED: These rules find faults of the actor and the critic.


def updates_too_large(run: RunMetrics) -> str | None:
    kl, clipped = run["train/approx_kl"], run["train/clip_fraction"]
    if not kl > 1:
        return None
    return (
        f"An update moves the policy by a KL divergence of {kl:.3g}, where 0.01 to 0.2 is usual, "
        f"and {clipped:.0%} of its samples are clipped. {suggestion(*steadier(run.config))}"
    )


def exploding_values(run: RunMetrics) -> str | None:
    config, predicted, returned = run.config, run["value/predicted"], run["value/returned"]
    horizon = 1 / max(1 - (config.algo.gamma or 0), 1e-3)
    most = (run.largest_reward + run.entropy_bonus) * horizon
    usual = abs(returned) + run["value/returned_spread"] + run.largest_reward
    if abs(predicted) > 1.5 * most + 1:
        truth = f"no return can be larger than {most:.4g} in size"
    elif abs(predicted) > 10 * usual + run.entropy_bonus * horizon + 1:
        truth = f"the returns that follow average {returned:.3g}"
    else:
        return None
    bounded = ["net.norm=layer"] if config.net.norm == "none" else []
    return (
        f"The critic predicts {predicted:.4g}, but {truth}. "
        f"{suggestion(*[*unusual(config), *bounded] or steadier_network(config, 'critic'))}"
    )


def flat_critic(run: RunMetrics) -> str | None:
    predicted, returned = run["value/predicted_spread"], run["value/returned_spread"]
    if not (run["updates"] > 0 and predicted < returned / 1000):
        return None
    return (
        f"The critic gives every step the same value: its predictions spread by {predicted:.2g}, and the "
        f"returns that follow by {returned:.2g}. {suggestion(*steadier_network(run.config, 'critic'))}"
    )


def dead_units(run: RunMetrics) -> str | None:
    for role, widths in zip(("actor", "critic"), run.config.widths, strict=True):
        # Weight decay silences the units that are not needed.
        most = 0.97 if getattr(run.config.optim, f"{role}_weight_decay") else 0.85
        for number, width in enumerate(widths, start=1):
            dead = run[f"dead/{role}_{number}"]
            if dead >= most and not (role == "critic" and flat_critic(run)):
                return (
                    f"Only {round((1 - dead) * width)} of the {width} units in the {role}'s layer {number} "
                    f"respond to their input. {suggestion(*steadier_network(run.config, role))}"
                )
    return None


def saturated_actions(run: RunMetrics) -> str | None:
    """Slow recipes pass through this too, so it waits until the updates have had room to undo it."""
    share, travel = run["actions/at_bounds"], rate(run.config) * run["updates"]
    is_hopeless = rate(run.config) > 2 * USUAL_RATE or run["actions/spread"] < 1e-4
    if not (share >= 0.98 and travel >= (25 if is_hopeless else 100)) or run.is_climbing:
        return None
    return (
        f"{share:.1%} of the actions sit at their bounds, where hardly any gradient reaches the actor, after "
        f"{run['updates']:,.0f} updates at a rate of {rate(run.config):g}. "
        f"{suggestion(*steadier(run.config))}"
    )


# MERGED: These rules find too little exploration, or too much.


def no_exploration(run: RunMetrics) -> str | None:
    noise = run["actions/noise"]
    if not noise < 0.01 or run.is_climbing:
        return None
    effect = f"moves an action by {noise:.2g}, on a scale from -1 to 1"
    if "actions/spread" not in run.reading:
        effect = f"changes {noise:.1%} of the choices"
    return f"Exploration {effect}. {run.standing} {suggestion(*more_exploration(run.config, noise))}"


def noise_swamps_actions(run: RunMetrics) -> str | None:
    noise = run["actions/noise"]
    if not noise > 1.5:
        return None
    return (
        f"Exploration moves an action by {noise:.3g}, on a scale from -1 to 1, which drowns what the policy "
        f"chooses. {suggestion(*less_exploration(run.config, noise))}"
    )


def entropy_swamps_reward(run: RunMetrics) -> str | None:
    """A weight that is learnt falls by itself, and so has more leeway."""
    bonus, largest = run.entropy_bonus, run.largest_reward
    leeway = 2 if isinstance(run.config.algo.ent_coef, str) else 0.5
    if not bonus > leeway * largest > 0:
        return None
    return (
        f"Entropy earns {bonus:.3g} a step, and the largest reward has been {largest:.3g}, "
        f"so acting at random pays best. {suggestion(f'algo.ent_coef=auto_{largest / 100:.1g}')}"
    )


# MERGED: These rules find faults that the scores alone show.

SHORTFALL = 0.35
"""A stuck run has more than this share of the way from a random policy to the threshold before it."""


def collapse(run: RunMetrics) -> str | None:
    best, random = run["score/best"], run["score/random"]
    floor = random if "score/random" in run.reading else best - run["score/range"]
    # One lucky life among those of an untrained policy is no level that it could fall from.
    has_risen = best - floor > max(0.05 * abs(best), (run["score/highest"] - floor) / 4)
    if run.config.selfplay.enabled or not has_risen:
        return None
    if not (run.is_good(best, way=0.5) and run.score - floor < (best - floor) / 3):
        return None
    return (
        f"The score has fallen from {best:.4g} to {run.score:.4g}. The best policy is kept, and init_from "
        f"starts from it. {suggestion(*steadier(run.config))}"
    )


def no_better_than_random(run: RunMetrics) -> str | None:
    config, bar = run.config, run["score/random"] + run["score/random_spread"] / 3
    # An Elo that has risen rules this out earlier.
    is_idle = run.config.selfplay.enabled or max(run.score, run.steady_score) <= bar
    if run["env_steps"] < max(50_000, 5000 * run.agents) or not is_idle:
        return None
    bare = ["env.wrappers=[]"] if config.env.wrappers else []
    raw = [] if config.normalize.obs else ["normalize.obs=true"]
    return (
        f"Nothing has been learnt in {run['env_steps']:,.0f} env steps. {run.standing} "
        f"{suggestion(*unusual(config) or bare or raw or steadier(config))}"
    )


def stuck(run: RunMetrics) -> str | None:
    """Only a threshold, the run's own or the task's, tells a run that is stuck from one that is done."""
    goal, random, earlier = run["score/goal"], run["score/random"], run["score/halfway"]
    gap = goal - run.score
    is_flat = run.score - earlier < gap / 5
    horizon = run.config.optim.gamma_schedule
    patience = 0 if horizon.kind == "constant" else 1.25 * horizon.steps
    has_had_time = run["env_steps"] >= max(200_000, 10_000 * run.agents, patience)
    if (
        not (has_had_time and is_flat and gap > SHORTFALL * (goal - random) > 0)
        or run.config.selfplay.enabled
    ):
        return None
    return (
        f"The score has gone from {earlier:.4g} to {run.score:.4g} in the later half of the run, "
        f"and the task is solved at {goal:g}. {suggestion(*further_sight(run.config))}"
    )


def only_saves_costs(run: RunMetrics) -> str | None:
    """Where actions cost and the prize has never been found, doing nothing is the best that is known."""
    has_no_prize = run["score/highest"] <= 0 and not run["score/goal"] <= 0
    is_still = run["actions/size"] < 0.05 and run["updates"] > 0 and run["value/rewarded"] == 0
    if not (has_no_prize and is_still and run["env_steps"] >= 15_000):
        return None
    return (
        f"No step has been rewarded, and the policy has learnt to do nothing: its actions average "
        f"{run['actions/size']:.2g} in size. {suggestion('noise.color=2', 'noise.color_steps=100000')}"
    )


# MERGED: This package says what can be wrong with a run. A rule returns its finding's message, or None.
# MERGED:
# MERGED: The limits lie between what the mistakes of ``benchmarks/mistakes.py`` show, and what slow reci

Rule = Callable[[RunMetrics], str | None]
_CAUSES_FIRST: tuple[dict[str, Rule], ...] = (
    {
        "no_updates": no_updates,
        "no_reward": no_reward,
        "badly_scaled_observations": badly_scaled_observations,
        "badly_scaled_rewards": badly_scaled_rewards,
    },
    {"exploration_swamps_reward": entropy_swamps_reward},
    {
        "updates_too_large": updates_too_large,
        "exploding_values": exploding_values,
        "flat_critic": flat_critic,
        "dead_units": dead_units,
        "saturated_actions": saturated_actions,
    },
    {
        "exploration_swamps_reward": noise_swamps_actions,
        "no_exploration": no_exploration,
    },
)
_OF_PROGRESS: dict[str, Rule] = {"only_saves_costs": only_saves_costs, "stuck": stuck}
AT_ONCE = ("updates_too_large", "only_saves_costs")
"""One such reading is enough: the harm is done, and a short run may have no second."""


def faults(run: RunMetrics, known: Collection[str] = ()) -> Iterator[tuple[str, str]]:
    """Yield codes and messages. A cause hides its symptoms, also one that is ``known`` from earlier."""
    if fall := collapse(run):
        yield "collapse", fall
    late = [(code, message) for code, rule in _OF_PROGRESS.items() if (message := rule(run))]
    if run.is_good(run.score):  # The networks' figures do not matter then.
        yield from [] if known or fall else late[:1]
        return
    for rules in _CAUSES_FIRST:
        found = [(code, message) for code, rule in rules.items() if (message := rule(run))]
        yield from found
        if found or rules.keys() & known:
            return
    if message := no_better_than_random(run):
        late.append(("no_better_than_random", message))
    yield from [] if known or fall else late[:1]


def outgrown(run: RunMetrics, code: str) -> bool:
    """Return whether the run has since disproved a finding."""
    if reaches(run.steady_score, run.config.env.solve_score):
        return True
    is_at_its_best = run["score/best_steps"] == run["env_steps"] or run.config.selfplay.enabled
    of_the_scores = ("collapse", "no_better_than_random", "no_reward", *_OF_PROGRESS)
    return code in of_the_scores and is_at_its_best and run.is_good(run.steady_score) and not stuck(run)


# MERGED: This module turns readings into findings.

FIRST_STEPS = 999
"""Nothing is judged before so many steps of the scene."""


@dataclass
class FaultDetector:
    """This names each fault once, when it has shown in two readings in a row."""

    patience: int = 2
    findings: list[Finding] = field(default_factory=list)
    _streaks: dict[str, int] = field(default_factory=dict)

    def review(self, run: RunMetrics) -> None:
        if run.steps < FIRST_STEPS:
            return
        known = {finding.code for finding in self.findings}
        seen = dict(faults(run, known))
        self.findings = [each for each in self.findings if each.code in seen or not outgrown(run, each.code)]
        self._streaks = {code: self._streaks.get(code, 0) + 1 for code in seen}
        for code, message in seen.items():
            if code not in known and (self._streaks[code] >= self.patience or code in AT_ONCE):
                self.findings.append(Finding(code, int(run["episode"]), message))

    def get_state(self) -> State:
        return {"findings": list(map(list, self.findings)), "streaks": self._streaks}

    def set_state(self, state: State) -> None:
        self.findings = list(map(Finding._make, state["findings"]))
        self._streaks = state["streaks"]
