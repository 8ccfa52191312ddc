"""This module turns readings into findings."""

from dataclasses import dataclass, field

from ..runs.findings import Finding
from ..wrappers import State
from .reading import RunFigures
from .rules import AT_ONCE, faults, outgrown

FIRST_STEPS = 999
"""Nothing is judged before so many steps of the scene."""


@dataclass
class FaultDetector:
    """This names each fault once, when it has shown in two readings in a row."""

    patience: int = 2
    findings: list[Finding] = field(default_factory=list)
    _streaks: dict[str, int] = field(default_factory=dict)

    def review(self, run: RunFigures) -> None:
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
