"""Diagnosis of a finished run, from its saved findings or else from its weights and scores."""

import math
from dataclasses import dataclass, field
from statistics import fmean

from .. import envs
from ..config.schema import Config
from ..errors import UserError, plural
from ..policy.load import load_trusted_config
from ..runs.directory import Run
from ..runs.storage import Finding, get_findings
from ..scoring.episodes import Episode
from .metrics import ENOUGH_RETURNS, History, Metrics, RunMetrics
from .rules import FIRST_STEPS, FaultDetector


@dataclass
class Diagnosis:
    """Result of ``diagnose_run``: what is wrong with a run, and what to change.

    :param findings: the faults found, each with a ``code``, an ``episode`` and a ``message``
    :param remarks: sentences on the run's progress, and on what could not be checked

    Example:
        >>> from sb3_control import Diagnosis
        >>> from sb3_control.runs.storage import Finding
        >>> Diagnosis([], ["Recent episodes score 31.5."])
        Recent episodes score 31.5.
        No findings.
        >>> Diagnosis([Finding("stuck", 40, "Try algo.gamma=0.999")])
        stuck, at episode 40: Try algo.gamma=0.999
    """

    findings: list[Finding]
    remarks: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        return "\n".join([*self.remarks, *(map(str, self.findings) if self.findings else ["No findings."])])


def build_diagnosis(run: Run, trust: bool) -> Diagnosis:
    """Diagnose a run. With several behaviors, each line starts with the name of its behavior."""
    if not (paths := run.behaviors()):
        return _diagnose_behavior(run, trust)
    combined = Diagnosis([])
    for name, path in paths.items():
        part = _diagnose_behavior(Run(path), trust)
        combined.remarks += [f"{name}: {remark}" for remark in part.remarks]
        combined.findings += [item._replace(message=f"{name}: {item.message}") for item in part.findings]
    return combined


def _diagnose_behavior(run: Run, trust: bool) -> Diagnosis:
    """Diagnose a run that has a single behavior."""
    config, rows, agents = run.checked_config(), run.scores(), run.meta.get("num_agents")
    agents = agents if isinstance(agents, int) and agents > 0 else config.env.all_agents
    remarks = [f"{config.algo.name.upper()} on {config.env.name} has played {plural(len(rows), 'episode')}."]
    findings = get_findings(run.summary)
    if not rows or rows[-1].env_steps / agents < FIRST_STEPS:
        return Diagnosis(findings, [*remarks, "That is too early to judge."])
    if "findings" in run.summary:
        last = run.metrics()[-1:]
        if last and math.isnan(last[0].get("value/predicted", math.nan)):
            remarks.append(
                "It cannot see the actions, values or hidden units of this policy, only scores and losses."
            )
        return Diagnosis(findings, [*remarks, *(RunMetrics(config, agents, row).standing for row in last)])
    remarks.append("It was not diagnosed in training, so this uses its last weights and its scores.")
    metrics = _compute_score_metrics(run, rows, agents)
    try:
        metrics |= _compute_policy_metrics(run, load_trusted_config(run, trust))
    except UserError as error:
        remarks.append(f"The weights are left out. {error}")
    run_metrics = RunMetrics(config, agents, metrics)
    detector = FaultDetector(patience=1)
    detector.review(run_metrics)
    if run.summary.get("status") == "diverged":
        detector.findings.append(Finding("diverged", len(rows) + 1, str(run.summary.get("error"))))
    return Diagnosis(detector.findings, [*remarks, run_metrics.standing])


def _compute_score_metrics(run: Run, rows: list[Episode], agents: int) -> Metrics:
    """Rebuild the score metrics from ``scores.csv``, using an episode's score for each agent's return."""
    history, span = History(), -(-ENOUGH_RETURNS // agents)
    # Replay the history in strides, to find the best score of a long run quickly.
    for end in [*range(span, len(rows), max(span, len(rows) // 1000)), len(rows)]:
        scores = [row.score for row in rows[max(end - span, 0) : end]]
        metrics = history.read(rows[:end], len(scores) * agents, fmean(scores))
    updates = run.summary.get("updates")
    return rows[-1]._asdict() | metrics | ({"updates": updates} if isinstance(updates, int) else {})


def _compute_policy_metrics(run: Run, config: Config) -> Metrics:
    """Measure the last policy and, where possible, a random one."""
    from . import probe  # Imports torch.

    if config.env.backend == "Unity" and not config.env.builtin:
        raise UserError("They would need the Unity player.")
    env = config.env.without_player()
    envs.check_scene(env)
    random = (
        probe.compute_random_baseline(probe.run_random_policy(env)) if env.builtin or not env.wrappers else {}
    )
    return random | probe.measure_policy(config, env, run.policy("last"))
