"""An ended run has its own findings, or else those that its weights and scores still give."""

from dataclasses import dataclass, field
from statistics import fmean

from .. import envs
from ..config.schema import Config
from ..errors import UserError
from ..policy.load import trusted_config
from ..runs.directory import Run
from ..runs.storage import Finding, findings_in
from ..scoring.episodes import Episode
from .metrics import ENOUGH_RETURNS, History, Metrics, RunMetrics
from .rules import FIRST_STEPS, FaultDetector


@dataclass
class Diagnosis:
    """This says what is wrong with a run. ``remarks`` say how it stands, and what could not be judged."""

    findings: list[Finding]
    remarks: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        return "\n".join([*self.remarks, *(map(str, self.findings) if self.findings else ["No findings."])])


def diagnosis_of(run: Run, trust: bool) -> Diagnosis:
    if not (paths := run.behaviors()):
        return _of_one(run, trust)
    whole = Diagnosis([])
    for name, path in paths.items():
        part = _of_one(Run(path), trust)
        whole.remarks += [f"{name}: {remark}" for remark in part.remarks]
        whole.findings += [each._replace(message=f"{name}: {each.message}") for each in part.findings]
    return whole


def _of_one(run: Run, trust: bool) -> Diagnosis:
    config, rows, agents = run.checked_config(), run.scores(), run.meta.get("num_agents")
    agents = agents if isinstance(agents, int) and agents > 0 else config.env.all_agents
    remarks = [f"{config.algo.name.upper()} on {config.env.name} has played {len(rows):,} episode(s)."]
    findings = findings_in(run.summary)
    if not rows or rows[-1].env_steps / agents < FIRST_STEPS:
        return Diagnosis(findings, [*remarks, "That is too early to judge."])
    if "findings" in run.summary:
        last = run.metrics()[-1:]
        return Diagnosis(
            findings, [*remarks, *(RunMetrics(config, agents, reading).standing for reading in last)]
        )
    remarks.append("It was not diagnosed in training, so this goes by its last weights and its scores.")
    reading = _of_scores(run, rows, agents)
    try:
        reading |= _of_weights(run, trusted_config(run, trust))
    except UserError as error:
        remarks.append(f"The weights are left out. {error}")
    figures = RunMetrics(config, agents, reading)
    detector = FaultDetector(patience=1)
    detector.review(figures)
    if run.summary.get("status") == "diverged":
        detector.findings.append(Finding("diverged", len(rows) + 1, str(run.summary.get("error"))))
    return Diagnosis(detector.findings, [*remarks, figures.standing])


def _of_scores(run: Run, rows: list[Episode], agents: int) -> Metrics:
    """An episode's score stands for each of its lives."""
    history, span = History(), -(-ENOUGH_RETURNS // agents)
    for end in [*range(span, len(rows), max(span, len(rows) // 1000)), len(rows)]:
        scores = [row.score for row in rows[max(end - span, 0) : end]]
        reading = history.read(rows[:end], len(scores) * agents, fmean(scores))
    updates = run.summary.get("updates")
    return rows[-1]._asdict() | reading | ({"updates": updates} if isinstance(updates, int) else {})


def _of_weights(run: Run, config: Config) -> Metrics:
    from . import probe

    if config.env.backend == "Unity" and not config.env.builtin:
        raise UserError("They would need the Unity player.")
    env = config.env.without_player()
    envs.check_scene(env)
    random = probe.random_baseline(probe.try_at_random(env)) if env.builtin or not env.wrappers else {}
    return random | probe.measure_policy(config, env, run.policy("last"))
