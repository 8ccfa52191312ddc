"""Rules that detect why a run does not learn, and the overrides that they suggest.

A rule returns the message of its finding, or None. Its thresholds lie between the values seen with the
mistakes in ``benchmarks/mistakes.py`` and those seen with slow but working recipes.

Unmeasured metrics are NaN, so conditions such as ``not kl > 1`` must not be turned into ``kl <= 1``.
"""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

from ..config.schema import Config
from ..errors import plural
from ..runs.storage import Finding
from ..scoring.episodes import reaches
from ..wrappers import State, Stateful
from .metrics import RunMetrics

TYPICAL_LR = 1e-3
"""Typical learning rate."""
STUCK_GAP = 0.35
"""Fraction of the gap from a random policy to the threshold that a stuck run has yet to close."""
FIRST_STEPS = 999
"""Number of vector env steps before any rule is checked."""
IMMEDIATE_CODES = ("updates_too_large", "only_saves_costs")
"""Codes reported on first detection: the harm is done, and a short run may have no second check."""


def format_advice(*overrides: str) -> str:
    """Format overrides as advice to paste, without duplicates."""
    return f"Try {' '.join(dict.fromkeys(overrides))}"


def get_lr(config: Config) -> float:
    return config.algo.learning_rate or TYPICAL_LR


def suggest_resets(config: Config) -> list[str]:
    """Return overrides that reset any settings extreme enough to make learning unstable."""
    algo, optim = config.algo, config.optim
    gamma = 0.99 if algo.gamma is None else algo.gamma
    suspects = {
        "optim.schedule.final=0.1": optim.schedule.kind != "constant" and optim.schedule.final > 1,
        f"algo.learning_rate={TYPICAL_LR / 2:g}": get_lr(config) > 2 * TYPICAL_LR,
        f"optim.critic_learning_rate={TYPICAL_LR:g}": (optim.critic_learning_rate or 0) > 5 * TYPICAL_LR,
        "optim.actor_weight_decay=0": optim.actor_weight_decay > 1e-3,
        "optim.critic_weight_decay=0": optim.critic_weight_decay > 1e-3,
        "algo.gamma=0.95": not 0.5 <= gamma < 0.999,
        "algo.tau=0.02": not 1e-4 <= (algo.tau or 0.02) <= 0.2,
        "algo.batch_size=128": (algo.batch_size or 128) < 16,
        "algo.buffer_size=200000": (algo.buffer_size or math.inf) < 5000,
        "algo.n_epochs=5": (algo.n_epochs or 5) > 30,
        "algo.clip_range=0.2": not 0.01 <= (algo.clip_range or 0.2) <= 0.5,
    }
    return [override for override, is_extreme in suspects.items() if is_extreme]


def suggest_stable(config: Config) -> list[str]:
    """Return overrides that reset extreme settings, or else lower the learning rate."""
    return suggest_resets(config) or [f"algo.learning_rate={get_lr(config) / 3:.2g}"]


def explain_divergence(config: Config) -> str:
    """Return the likely cause of a diverged run, and what to change."""
    return (
        f"The usual cause is a learning rate that is too high, and this run's is {get_lr(config):g}. "
        "Others are huge rewards or observations. The last good checkpoint is kept, "
        f"and init_from starts from it. {format_advice(*suggest_stable(config))}"
    )


def suggest_for_network(config: Config, role: str) -> list[str]:
    """Return overrides that stabilize the actor or the critic.

    In order of preference: reset extreme settings, remove weight decay, use units that cannot die,
    or lower that network's learning rate.
    """
    if resets := suggest_resets(config):
        return resets
    if getattr(config.optim, f"{role}_weight_decay"):
        return [f"optim.{role}_weight_decay=0"]
    if (config.net.activation or ("relu" if config.algo.off_policy else "tanh")) == "relu":
        return ["net.activation=leaky_relu"]
    if role == "actor":
        return suggest_stable(config)
    return [f"optim.critic_learning_rate={(config.optim.critic_learning_rate or get_lr(config)) / 3:.2g}"]


def suggest_log_std(config: Config, noise: float) -> str:
    """Return the ``log_std_init`` override that brings an on-policy algorithm's ``noise`` to 0.6."""
    log_std = (config.algo.policy_kwargs.log_std_init or 0) + math.log(0.6 / max(noise, 1e-30))
    return f"algo.policy_kwargs.log_std_init={log_std:.1f}"


def suggest_more_noise(config: Config, noise: float) -> list[str]:
    algo = config.algo
    if not algo.off_policy:
        if (algo.policy_kwargs.log_std_init or 0) < -3:
            return [suggest_log_std(config, noise)]
        return suggest_resets(config) or ["algo.ent_coef=0.01"]
    if algo.ent_coef is not None:
        return ["algo.ent_coef=auto_0.01", "algo.target_entropy=auto"]
    if config.noise.kind == "none":
        return ["noise.kind=gaussian", "noise.sigma=0.5"]
    if config.noise.sigma >= 0.1:
        return ["noise.schedule.kind=constant"]
    return [f"noise.sigma={0.2 if config.noise.kind == 'ou' else 0.5}"]


def suggest_less_noise(config: Config, noise: float) -> list[str]:
    algo = config.algo
    if algo.off_policy:
        return ["noise.kind=gaussian", "noise.sigma=0.5"]
    if (algo.policy_kwargs.log_std_init or 0) > 0:
        return [suggest_log_std(config, noise)]
    return suggest_resets(config) or ["algo.ent_coef=0" if algo.ent_coef else suggest_log_std(config, noise)]


def suggest_reward_scale(config: Config, largest: float) -> list[str]:
    """Return overrides that scale rewards to about 1."""
    if config.normalize.reward:
        return ["reward_scale=1", "normalize.return_spread=1"]
    return [f"reward_scale={config.reward_scale / largest:.2g}"]


def suggest_longer_horizon(config: Config) -> list[str]:
    """Return overrides for a stuck run: a longer horizon or, if it is long already, more exploration."""
    horizon = config.optim.gamma_schedule
    if (1 - (config.algo.gamma or 0.99)) * horizon.factor(horizon.steps) > 0.002:
        return ["algo.gamma=0.999", *([] if config.algo.off_policy else ["algo.gae_lambda=0.95"])]
    return ["curiosity.rnd=0.001", f"seed={config.seed + 1}"]


def check_updates(run: RunMetrics) -> str | None:
    """Detect updates that start too late, are too rare, or barely move the weights."""
    return _check_late_start(run) or _check_rare_updates(run) or _check_tiny_lr(run)


def _check_late_start(run: RunMetrics) -> str | None:
    algo = run.config.algo
    start = (algo.learning_starts or 0) if algo.off_policy else (algo.n_steps or 0) * run.agents
    has_waited = run["env_steps"] >= 50_000 and run.steps >= 3000
    if run["updates"] != 0 or start <= run["env_steps"] or not (has_waited or start > 25_000 * run.agents):
        return None
    if algo.off_policy:
        override = f"algo.learning_starts={max(250 * run.agents, 1000)}"
    else:
        override = f"algo.n_steps={max(2048 // run.agents, 32) if algo.batch_size else 16}"
    return (
        f"There has been no update in {run['env_steps']:,.0f} env steps, "
        f"and the first comes at {start:,}. {format_advice(override)}"
    )


def _check_rare_updates(run: RunMetrics) -> str | None:
    algo = run.config.algo
    steps = run.steps - (algo.learning_starts or 0) / run.agents
    if not (algo.off_policy and steps >= 3000 and run["updates"] < steps / 200):
        return None
    return (
        f"There have been {plural(run['updates'], 'update')} for {run['env_steps']:,.0f} transitions. "
        f"{format_advice('algo.train_freq=1', 'algo.gradient_steps=1')}"
    )


def _check_tiny_lr(run: RunMetrics) -> str | None:
    config, minimum = run.config, 3e-6
    current = get_lr(config) * config.optim.schedule.factor(int(run["env_steps"]))
    critic = config.optim.critic_learning_rate or get_lr(config)
    fixes = {
        f"algo.learning_rate={TYPICAL_LR / 2:g}": get_lr(config) <= minimum,
        "optim.schedule.kind=constant": current <= minimum < get_lr(config),
        f"optim.critic_learning_rate={TYPICAL_LR:g}": critic <= minimum < get_lr(config),
    }
    if not any(fixes.values()):
        return None
    advice = format_advice(*(override for override, is_needed in fixes.items() if is_needed))
    lowest = min(current, critic)
    return f"At a learning rate of {lowest:.2g}, updates barely move the weights. {run.standing} {advice}"


def check_no_reward(run: RunMetrics) -> str | None:
    """Detect returns that are all equal, or wrappers that drop every reward."""
    config, episodes = run.config, run["episode"] * run.agents
    if run.steps < 3000 or episodes < 30:
        return None
    if run["score/range"] > 0 and run.largest_reward == 0 and config.env.wrappers:
        return (
            f"The env's scores span {run['score/range']:.3g}, but in {run['env_steps']:,.0f} env steps "
            f"no reward has come through env.wrappers. {format_advice('env.wrappers=[]')}"
        )
    if run["score/range"] != 0:
        return None
    longer = f" {format_advice('env.max_episode_steps=null')}" if config.env.max_episode_steps else ""
    return (
        f"All {episodes:,.0f} agent episodes have scored {run.score:.4g}, so no action has been better "
        f"than another. Check that the env gives rewards; if they are rare, add hints with env.wrappers, "
        f"or start easier with env.curriculum.{longer}"
    )


def check_observation_scale(run: RunMetrics) -> str | None:
    size = run["obs/largest"]
    if run.config.normalize.obs or not (size > 100 or size < 0.01):
        return None
    return (
        f"The largest observation is typically {size:.3g} in size, where networks expect about 1. "
        f"{format_advice('normalize.obs=true')}"
    )


def check_reward_scale(run: RunMetrics) -> str | None:
    size = run.largest_reward
    if not (size > 1000 or 0 < size < 1e-4):
        return None
    return (
        f"The largest training reward has a size of {size:.3g}, where a critic expects about 1. "
        f"{format_advice(*suggest_reward_scale(run.config, size))}"
    )


def check_update_size(run: RunMetrics) -> str | None:
    kl, clipped = run["train/approx_kl"], run["train/clip_fraction"]
    if not kl > 1:
        return None
    return (
        f"An update moves the policy by a KL divergence of {kl:.3g}, where 0.01 to 0.2 is usual, "
        f"and {clipped:.0%} of its samples are clipped. {format_advice(*suggest_stable(run.config))}"
    )


def check_exploding_values(run: RunMetrics) -> str | None:
    """Detect value predictions far beyond the possible or the observed returns."""
    config, predicted, returned = run.config, run["value/predicted"], run["value/returned"]
    horizon = 1 / max(1 - (config.algo.gamma or 0), 1e-3)
    max_return = (run.largest_reward + run.entropy_bonus) * horizon
    typical = abs(returned) + run["value/returned_spread"] + run.largest_reward
    if abs(predicted) > 1.5 * max_return + 1:
        evidence = f"no return can be larger than {max_return:.4g} in size"
    elif abs(predicted) > 10 * typical + run.entropy_bonus * horizon + 1:
        evidence = f"the returns that follow average {returned:.3g}"
    else:
        return None
    layer_norm = ["net.norm=layer"] if config.net.norm == "none" else []
    return (
        f"The critic predicts {predicted:.4g}, but {evidence}. "
        f"{format_advice(*[*suggest_resets(config), *layer_norm] or suggest_for_network(config, 'critic'))}"
    )


def check_flat_critic(run: RunMetrics) -> str | None:
    """Detect a critic that predicts the same value everywhere."""
    predicted, returned = run["value/predicted_spread"], run["value/returned_spread"]
    if not (run["updates"] > 0 and predicted < returned / 1000):
        return None
    return (
        f"The critic gives every step the same value: the std is {predicted:.2g} for its predictions and "
        f"{returned:.2g} for the returns. {format_advice(*suggest_for_network(run.config, 'critic'))}"
    )


def check_dead_units(run: RunMetrics) -> str | None:
    """Detect a hidden layer in which almost no unit responds to its input."""
    for role, widths in zip(("actor", "critic"), run.config.widths, strict=True):
        # Weight decay silences the units that are not needed.
        limit = 0.97 if getattr(run.config.optim, f"{role}_weight_decay") else 0.85
        for number, width in enumerate(widths, start=1):
            dead = run[f"dead/{role}_{number}"]
            if dead >= limit and not (role == "critic" and check_flat_critic(run)):
                return (
                    f"Only {round((1 - dead) * width)} of the {width} units in the {role}'s layer {number} "
                    f"respond to their input. {format_advice(*suggest_for_network(run.config, role))}"
                )
    return None


def check_saturated_actions(run: RunMetrics) -> str | None:
    """Detect actions that stay at their bounds.

    Slow recipes pass through such a phase too, so the rule waits for enough updates to have undone it.
    """
    # The learning rate times the number of updates approximates how far the weights could have moved.
    fraction, travel = run["actions/at_bounds"], get_lr(run.config) * run["updates"]
    is_hopeless = get_lr(run.config) > 2 * TYPICAL_LR or run["actions/spread"] < 1e-4
    if not (fraction >= 0.98 and travel >= (25 if is_hopeless else 100)) or run.is_improving:
        return None
    return (
        f"{fraction:.1%} of the actions sit at their bounds, where hardly any gradient reaches the actor, "
        f"after {run['updates']:,.0f} updates at a learning rate of {get_lr(run.config):g}. "
        f"{format_advice(*suggest_stable(run.config))}"
    )


def check_low_noise(run: RunMetrics) -> str | None:
    noise = run["actions/noise"]
    if not noise < 0.01 or run.is_improving:
        return None
    effect = f"moves an action by {noise:.2g}, on a scale from -1 to 1"
    if "actions/spread" not in run.measured:  # Only continuous actions have this metric.
        effect = f"changes {noise:.1%} of the discrete actions"
    return f"Exploration {effect}. {run.standing} {format_advice(*suggest_more_noise(run.config, noise))}"


def check_high_noise(run: RunMetrics) -> str | None:
    noise = run["actions/noise"]
    if not noise > 1.5:
        return None
    return (
        f"Exploration moves an action by {noise:.3g}, on a scale from -1 to 1, which drowns what the policy "
        f"chooses. {format_advice(*suggest_less_noise(run.config, noise))}"
    )


def check_entropy_bonus(run: RunMetrics) -> str | None:
    """Detect an entropy bonus that outweighs the rewards."""
    bonus, largest = run.entropy_bonus, run.largest_reward
    # A learned coefficient falls by itself, so it gets a wider margin.
    margin = 2 if isinstance(run.config.algo.ent_coef, str) else 0.5
    if not bonus > margin * largest > 0:
        return None
    return (
        f"Entropy earns {bonus:.3g} a step, and the largest reward has been {largest:.3g}, "
        f"so acting at random earns most. {format_advice(f'algo.ent_coef=auto_{largest / 100:.1g}')}"
    )


def check_collapse(run: RunMetrics) -> str | None:
    """Detect a good score that has lost two thirds of its gain."""
    best, random = run["score/best"], run["score/random"]
    floor = random if "score/random" in run.measured else best - run["score/range"]
    # One lucky episode of an untrained policy does not count as a rise.
    has_risen = best - floor > max(0.05 * abs(best), (run["score/highest"] - floor) / 4)
    has_fallen = run.score - floor < (best - floor) / 3
    if run.config.selfplay.enabled or not (has_risen and has_fallen and run.is_good(best, fraction=0.5)):
        return None
    return (
        f"The score has fallen from {best:.4g} to {run.score:.4g}. The best policy is kept, and init_from "
        f"starts from it. {format_advice(*suggest_stable(run.config))}"
    )


def check_random_score(run: RunMetrics) -> str | None:
    """Detect a score that is still no better than that of a random policy."""
    config, bar = run.config, run["score/random"] + run["score/random_spread"] / 3
    # In self-play, this rule is only reached if the Elo rating has not risen.
    is_random = run.config.selfplay.enabled or max(run.score, run.late_score) <= bar
    if run["env_steps"] < max(50_000, 5000 * run.agents) or not is_random:
        return None
    no_wrappers = ["env.wrappers=[]"] if config.env.wrappers else []
    normalize = [] if config.normalize.obs else ["normalize.obs=true"]
    return (
        f"Nothing has been learned in {run['env_steps']:,.0f} env steps. {run.standing} "
        f"{format_advice(*suggest_resets(config) or no_wrappers or normalize or suggest_stable(config))}"
    )


def check_stuck(run: RunMetrics) -> str | None:
    """Detect a plateau far below the solve threshold.

    Without a threshold, from the run or from the env, a stuck run cannot be told from a converged one.
    """
    goal, random, earlier = run["score/goal"], run["score/random"], run["score/halfway"]
    gap = goal - run.score
    # A run that still rises may have dips, and may close the gap slowly.
    peak = run["score/best"] if run["score/best_steps"] > run["env_steps"] / 2 else run.score
    is_flat = run.score - earlier < gap / 5 and peak - earlier < max(earlier - random, gap / 2) / 10
    # Far below the threshold, as on Crawler at first, quick growth still closes little of the gap.
    is_growing = run.score - random > 1.2 * (earlier - random) > 0
    horizon = run.config.optim.gamma_schedule
    patience = 0 if horizon.kind == "constant" else 1.25 * horizon.steps
    has_had_time = run["env_steps"] >= max(200_000, 10_000 * run.agents, patience)
    is_far = goal - max(run.score, run.late_score) > STUCK_GAP * (goal - random) > 0
    if run.config.selfplay.enabled or is_growing or not (has_had_time and is_flat and is_far):
        return None
    return (
        f"The score has gone from {earlier:.4g} to {run.score:.4g} in the later half of the run, "
        f"and the env is solved at {goal:g}. {format_advice(*suggest_longer_horizon(run.config))}"
    )


def check_passive_policy(run: RunMetrics) -> str | None:
    """Detect a policy that does nothing, because actions have a cost and it has never found a reward."""
    never_scored = run["score/highest"] <= 0 and not run["score/goal"] <= 0
    is_passive = run["actions/size"] < 0.05 and run["updates"] > 0 and run["value/rewarded"] == 0
    if not (never_scored and is_passive and run["env_steps"] >= 15_000):
        return None
    return (
        f"No step has been rewarded, and the policy has learned to do nothing: its actions average "
        f"{run['actions/size']:.2g} in size. {format_advice('noise.color=2', 'noise.color_steps=100000')}"
    )


Rule = Callable[[RunMetrics], str | None]
# Groups of rules by finding code, ordered from causes to symptoms.
_RULE_GROUPS: tuple[dict[str, Rule], ...] = (
    {
        "no_updates": check_updates,
        "no_reward": check_no_reward,
        "badly_scaled_observations": check_observation_scale,
        "badly_scaled_rewards": check_reward_scale,
    },
    {"exploration_swamps_reward": check_entropy_bonus},
    {
        "updates_too_large": check_update_size,
        "exploding_values": check_exploding_values,
        "flat_critic": check_flat_critic,
        "dead_units": check_dead_units,
        "saturated_actions": check_saturated_actions,
    },
    {"exploration_swamps_reward": check_high_noise, "no_exploration": check_low_noise},
)
_PROGRESS_RULES: dict[str, Rule] = {"only_saves_costs": check_passive_policy, "stuck": check_stuck}


def find_faults(run: RunMetrics, known: Collection[str] = ()) -> Iterator[tuple[str, str]]:
    """Yield each fault's code and message. A cause, new or already ``known``, hides its symptoms."""
    if collapsed := check_collapse(run):
        yield "collapse", collapsed
    symptoms = [(code, message) for code, rule in _PROGRESS_RULES.items() if (message := rule(run))]
    if run.is_good(run.score):  # With a good score, the network metrics do not matter.
        yield from [] if known or collapsed else symptoms[:1]
        return
    for rules in _RULE_GROUPS:
        found = [(code, message) for code, rule in rules.items() if (message := rule(run))]
        yield from found
        if found or rules.keys() & known:
            return
    if message := check_random_score(run):
        symptoms.append(("no_better_than_random", message))
    yield from [] if known or collapsed else symptoms[:1]


def is_disproved(run: RunMetrics, code: str) -> bool:
    """Return whether later progress has disproved a finding."""
    if reaches(run.late_score, run.config.env.solve_score):
        return True
    is_at_its_best = run["score/best_steps"] == run["env_steps"] or run.config.selfplay.enabled
    score_codes = ("collapse", "no_better_than_random", "no_reward", *_PROGRESS_RULES)
    return code in score_codes and is_at_its_best and run.is_good(run.late_score) and not check_stuck(run)


@dataclass
class FaultDetector(Stateful):
    """Detector that reports each fault once, after it shows in ``patience`` consecutive checks."""

    state_fields = ("findings", "_streaks")

    patience: int = 2
    findings: list[Finding] = field(default_factory=list)
    _streaks: dict[str, int] = field(default_factory=dict)

    def review(self, run: RunMetrics) -> None:
        """Check the latest metrics: add persistent faults, and withdraw disproved findings."""
        if run.steps < FIRST_STEPS:
            return
        known = {finding.code for finding in self.findings}
        seen = dict(find_faults(run, known))
        self.findings = [old for old in self.findings if old.code in seen or not is_disproved(run, old.code)]
        self._streaks = {code: self._streaks.get(code, 0) + 1 for code in seen}
        for code, message in seen.items():
            if code not in known and (self._streaks[code] >= self.patience or code in IMMEDIATE_CODES):
                self.findings.append(Finding(code, int(run["episode"]), message))

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self.findings = list(map(Finding._make, self.findings))
