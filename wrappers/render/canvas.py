"""This module draws balls and rods in perspective, without a display or a GPU."""

from collections.abc import Sequence
from functools import cache
from itertools import product

import numpy as np
from PIL import Image as Pillow
from PIL import ImageDraw, ImageFont

from ..types import Floats, Image
from .view import View

WIDTH, HEIGHT = 800, 480
OVERSAMPLING = 2
BACKGROUND = (243, 245, 248)
TILES = ((232, 236, 241), (225, 230, 237))
Colour = tuple[int, ...]
Pixel = tuple[float, float]
Point = Sequence[float] | Floats


class Canvas:
    """This has Unity's axes. ``floor``, ``line`` and ``shadow`` paint at once, and solids from far to near.

    :param zoom: the focal length, in picture heights
    """

    def __init__(self, eye: Point, target: Point, zoom: float, view: View | None = None) -> None:
        view = view or View()
        offset = view.turned(np.subtract(eye, target))
        self._eye = np.add(target, offset)
        self._focus = view.zoom * zoom * HEIGHT * OVERSAMPLING
        forward = _unit(-offset)
        right = _unit(np.cross((0, 1, 0), forward))
        self._axes = np.array([right, np.cross(forward, right), forward])
        self._picture = Pillow.new("RGB", (WIDTH * OVERSAMPLING, HEIGHT * OVERSAMPLING), BACKGROUND)
        self._pen = ImageDraw.Draw(self._picture, "RGBA")
        self._solids: list[tuple[float, Pixel, Pixel, float, Colour]] = []

    def _project(self, points: Sequence[Point] | Floats) -> tuple[list[Pixel], Floats]:
        x, y, depth = self._axes @ (np.array(points, float) - self._eye).T
        depth = np.maximum(depth, 0.1)
        across, down = (
            self._picture.width / 2 + self._focus * x / depth,
            self._picture.height / 2 - self._focus * y / depth,
        )
        return list(zip(across.tolist(), down.tolist(), strict=True)), depth

    def floor(self, height: float, size: float, across: range, along: range) -> None:
        """Draw chequered tiles, of which (0, 0) lies around the origin."""
        tiles = list(product(across, along))
        corners = (np.array(tiles)[:, None] + [(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)]) * size
        pixels, depths = self._project(np.insert(corners.reshape(-1, 2), 1, height, axis=1))
        for index in np.flatnonzero(depths.reshape(-1, 4).min(axis=1) > 0.5):  # The others reach behind us.
            self._pen.polygon(pixels[4 * index : 4 * index + 4], TILES[sum(tiles[index]) % 2])

    def line(self, points: Sequence[Point] | Floats, colour: Colour) -> None:
        self._pen.line(self._project(points)[0], colour, OVERSAMPLING)

    def shadow(self, start: Point, end: Point, radius: float, colour: Colour) -> None:
        ends, depths = self._project([start, end])
        self._capsule(ends[0], ends[1], self._focus * radius / depths.mean(), colour)

    def rod(self, start: Point, end: Point, radius: float, colour: Colour) -> None:
        ends, depths = self._project([start, end])
        self._solids.append(
            (depths.mean() - radius, ends[0], ends[1], self._focus * radius / depths.mean(), colour)
        )

    def ball(self, centre: Point, radius: float, colour: Colour) -> None:
        """A colour with an alpha makes it see-through."""
        self.rod(centre, centre, radius, colour)

    def _capsule(self, start: Pixel, end: Pixel, radius: float, colour: Colour) -> None:
        for x, y in {start, end}:
            self._pen.ellipse((x - radius, y - radius, x + radius, y + radius), colour)
        if start != end:
            self._pen.line([start, end], colour, round(2 * radius))

    def finish(self) -> Image:
        for _, start, end, radius, colour in sorted(self._solids, key=lambda solid: -solid[0]):
            if len(colour) == 4:
                self._capsule(start, end, radius, colour)
                continue
            # The light comes from the upper left.
            for size, light in ((1.0, 0.78), (0.78, 1.0), (0.36, 1.18)):
                shift = 0.55 * (1 - size) * radius
                ends = [(x - shift, y - shift) for x, y in (start, end)]
                self._capsule(
                    ends[0], ends[1], size * radius, tuple(min(int(part * light), 255) for part in colour)
                )
        return np.array(self._picture.reduce(OVERSAMPLING))


def captioned(frame: Image, text: str) -> Image:
    picture = Pillow.fromarray(frame)
    ImageDraw.Draw(picture).text(
        (14, 10), text, (40, 48, 60), _font(), stroke_width=2, stroke_fill=BACKGROUND
    )
    return np.array(picture)


@cache
def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(18)


def _unit(vector: Floats) -> Floats:
    return np.asarray(vector / np.linalg.norm(vector))
