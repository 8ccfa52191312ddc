"""``ClippedAffine`` holds the work of wrappers that normalise, rescale, clip or select values."""

from typing import TypedDict

import torch
from torch import Tensor, nn


class AffineMap(TypedDict):
    """Output j is ``(input[columns[j]] - center[j]) * scale[j] + offset[j]``, within ``low`` and ``high``.

    It is plain data, so that an SB3 zip can hold it.
    """

    inputs: int
    columns: list[int]
    center: list[float]
    scale: list[float]
    offset: list[float]
    low: list[float]
    high: list[float]


class ClippedAffine(nn.Module):
    """A row may hold several frames, each of which is mapped."""

    center: Tensor
    scale: Tensor
    offset: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, mapping: AffineMap, frames: int = 1) -> None:
        super().__init__()
        columns = [
            frame * mapping["inputs"] + column for frame in range(frames) for column in mapping["columns"]
        ]
        self.size = len(columns)
        self.runs = _runs(columns)
        for name in ("center", "scale", "offset", "low", "high"):
            values = torch.tensor([mapping[name] * frames], dtype=torch.float32)
            self.register_buffer(name, values.nan_to_num(), persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        # Slices import into every engine of Unity's.
        parts = [rows[:, run.start : run.stop] for run in self.runs]
        values = parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
        values = (values - self.center) * self.scale + self.offset
        return torch.minimum(torch.maximum(values, self.low), self.high)


def _runs(columns: list[int]) -> list[range]:
    """Join neighbouring columns."""
    runs: list[range] = []
    for column in columns:
        start = runs.pop().start if runs and runs[-1].stop == column else column
        runs.append(range(start, column + 1))
    return runs
