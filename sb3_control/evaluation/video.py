"""Video writers that stream frames to disk, so that memory use stays constant."""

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
"""Function that appends a frame. Once the file is full, it appends nothing and returns False."""
CLIP_BYTES, VIDEO_STEPS = 2_000_000, 500
"""Limits of a video whose length the user has not set."""


def check_video(path: Path) -> None:
    """Check that a video can be written to ``path``."""
    if path.suffix.lower() not in (".gif", ".mp4"):
        raise UserError(f"video={path} must end in .gif or .mp4.")
    if path.suffix.lower() == ".mp4":
        terminal.require_extra("mp4", "A .gif needs nothing, but an .mp4")
    files.check_output_path(path)


@contextlib.contextmanager
def open_video(path: Path, fps: float, max_bytes: float = math.inf) -> Iterator[AddFrame]:
    """Yield a function that appends a frame. The file appears only if the block exits without an error."""
    check_video(path)
    writer = _open_gif if path.suffix.lower() == ".gif" else _open_mp4
    with files.writing_output(path, durable=False) as partial, writer(partial, fps, max_bytes) as add:
        yield add


@contextlib.contextmanager
def _open_gif(path: Path, fps: float, max_bytes: float) -> Iterator[AddFrame]:
    """Write a GIF in which each frame stores only the pixels that changed.

    Pillow's own writer holds all frames in memory. This one holds only the previous frame.
    """
    from PIL import GifImagePlugin, Image

    clear = 255  # The palette index of transparent pixels
    delay = max(round(1000 / fps, -1), 20)  # Viewers stretch delays below 20 ms.
    options: Tree = {"duration": delay, "transparency": clear, "disposal": 1, "include_color_table": True}
    last: list[Frame] = []
    with path.open("wb") as file:

        def add(frame: Frame) -> bool:
            image = Image.fromarray(frame).quantize(clear, Image.Quantize.FASTOCTREE)
            palette = image.getpalette() or []
            if last:
                red, green, blue = (frame == last[0]).transpose(2, 0, 1)
                image.paste(clear, mask=Image.fromarray(red & green & blue))
            image.putpalette(palette + [0] * (768 - len(palette)))
            if not last:
                file.writelines(GifImagePlugin.getheader(image, info={"loop": 0})[0])
            data = b"".join(GifImagePlugin.getdata(image, **options))
            if has_room := file.tell() + len(data) + 1 < max_bytes:
                file.write(data)
                last[:] = [frame]
            return has_room

        yield add
        file.write(b";")  # GIF trailer


@contextlib.contextmanager
def _open_mp4(path: Path, fps: float, max_bytes: float) -> Iterator[AddFrame]:
    """Write an MP4 through ffmpeg, whose size is limited by capping the bitrate."""
    import imageio_ffmpeg

    # Bits per second at which the longest default video fits, with a second's worth in the encoder's buffer.
    bitrate = f"{0.9 * 8 * max_bytes / (VIDEO_STEPS / fps + 1):.0f}"
    cap = ["-maxrate", bitrate, "-bufsize", bitrate] if max_bytes < math.inf else []
    encoders: list[Generator[None, Frame | None, None]] = []

    def add(frame: Frame) -> bool:
        if not encoders:  # The encoder needs the size of the first frame.
            file, size = str(path.absolute()), frame.shape[1::-1]
            encoder = imageio_ffmpeg.write_frames(file, size, fps=fps, macro_block_size=2, output_params=cap)
            encoders.append(encoder)
            encoder.send(None)
        encoders[0].send(np.ascontiguousarray(frame))
        return True

    try:
        yield add
    finally:
        for encoder in encoders:
            encoder.close()
