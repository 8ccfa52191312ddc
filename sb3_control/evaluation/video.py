"""This module writes a video frame by frame, so that memory stays flat."""

import contextlib
import math
from collections.abc import Callable, Generator, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..config.fields import Tree
from ..errors import UserError
from ..utils import files, terminal

Frame = NDArray[np.uint8]
AddFrame = Callable[[Frame], bool]
"""This returns False, and adds nothing, once the file is full."""
CLIP_BYTES, VIDEO_STEPS = 2_000_000, 500
"""These are the limits of a video whose length the user has not given."""


def check_video(path: Path) -> None:
    if path.suffix.lower() not in (".gif", ".mp4"):
        raise UserError(f"video={path} must end in .gif or .mp4.")
    if path.suffix.lower() == ".mp4":
        terminal.require_extra("mp4", "A .gif needs nothing, but an .mp4")
    files.check_output_path(path)


@contextlib.contextmanager
def recording(path: Path, fps: float, most_bytes: int | None = None) -> Iterator[AddFrame]:
    """The file appears when the block ends well."""
    check_video(path)
    writer = _gif if path.suffix.lower() == ".gif" else _mp4
    with (
        files.writing_output(path, durable=False) as partial,
        writer(partial, fps, most_bytes or math.inf) as add,
    ):
        yield add


@contextlib.contextmanager
def _gif(path: Path, fps: float, most_bytes: float) -> Iterator[AddFrame]:
    """Pillow's own writer keeps every frame. This one keeps the last, and stores what changed since."""
    from PIL import GifImagePlugin, Image

    clear, delay = 255, max(round(1000 / fps, -1), 20)  # Viewers slow shorter delays down.
    last: list[Frame] = []
    with path.open("wb") as file:

        def add(frame: Frame) -> bool:
            picture = Image.fromarray(frame).quantize(clear, Image.Quantize.FASTOCTREE)
            palette = picture.getpalette() or []
            if last:
                red, green, blue = (frame == last[0]).transpose(2, 0, 1)
                picture.paste(clear, mask=Image.fromarray(red & green & blue))
            picture.putpalette(palette + [0] * (768 - len(palette)))
            if not last:
                file.writelines(GifImagePlugin.getheader(picture, info={"loop": 0})[0])
            options: Tree = {
                "duration": delay,
                "transparency": clear,
                "disposal": 1,
                "include_color_table": True,
            }
            data = b"".join(GifImagePlugin.getdata(picture, **options))
            if has_room := file.tell() + len(data) + 1 < most_bytes:
                file.write(data)
                last[:] = [frame]
            return has_room

        yield add
        file.write(b";")


@contextlib.contextmanager
def _mp4(path: Path, fps: float, most_bytes: float) -> Iterator[AddFrame]:
    import imageio_ffmpeg

    # Bits per second at which the longest default video fits, with a second's worth in the encoder's buffer.
    rate = f"{0.9 * 8 * most_bytes / (VIDEO_STEPS / fps + 1):.0f}"
    cap = ["-maxrate", rate, "-bufsize", rate] if most_bytes < math.inf else []
    encoders: list[Generator[None, Frame | None, None]] = []

    def add(frame: Frame) -> bool:
        if not encoders:
            size = frame.shape[1::-1]
            encoders.append(
                imageio_ffmpeg.write_frames(
                    str(path.absolute()), size, fps=fps, macro_block_size=2, output_params=cap
                )
            )
            encoders[0].send(None)
        encoders[0].send(np.ascontiguousarray(frame))
        return True

    try:
        yield add
    finally:
        for encoder in encoders:
            encoder.close()
