"""SB3 stacks frames within each part of an observation, where our rows have one whole frame after another."""

import numpy as np

from .errors import SceneError
from .types import Array


def stacked_as(frames: Array, wanted: tuple[int, ...]) -> Array:
    """Return ``frames``, whose first axis counts them, in the shape of another library's stack."""
    if frames.ndim == 1:
        return frames
    along_last = np.concatenate(frames, axis=-1)
    layouts = [along_last, np.concatenate(frames, axis=0), frames]
    if frames.ndim == 4:  # SB3 then puts a picture's channels first.
        layouts.append(along_last.transpose(2, 0, 1))
    for layout in [*layouts, *([frames.ravel()] if len(wanted) == 1 else [])]:
        if layout.shape == wanted:
            return layout
    raise SceneError(
        f"The policy takes {wanted}, which is no stack of {len(frames)} times {frames.shape[1:]}."
    )
