"""This module shows pictures at the pace of real time."""

import math
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from types import ModuleType
from typing import TYPE_CHECKING, Self

import numpy as np
from PIL import Image as Pillow, ImageDraw, ImageFont

from .errors import SceneError
from .scene import Scene
from .step import Floats, Image

# MERGED: A view says where a viewer has moved a scene's camera.

_LOWEST, _HIGHEST = math.radians(4), math.radians(88)


@dataclass
class View:
    """This has two angles in radians and a magnification, relative to the scene's own camera."""

    yaw: float = 0.0
    pitch: float = 0.0
    zoom: float = 1.0

    def orbit(self, across: float, down: float) -> None:
        self.yaw = self.yaw + across
        self.pitch = min(max(self.pitch + down, -0.7), 1.2)

    def magnify(self, factor: float) -> None:
        self.zoom = min(max(self.zoom * factor, 0.4), 8.0)

    def turned(self, offset: Floats) -> Floats:
        """Return the offset from the camera's target to its eye, which stays above the floor."""
        distance = float(np.linalg.norm(offset))
        yaw = math.atan2(offset[0], offset[2]) + self.yaw
        pitch = min(max(math.asin(offset[1] / distance) + self.pitch, _LOWEST), _HIGHEST)
        level = math.cos(pitch)
        return np.multiply(distance, [level * math.sin(yaw), math.sin(pitch), level * math.cos(yaw)])


# MERGED: This module draws balls and rods in perspective, without a display or a GPU.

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


# MERGED: This module shows pictures at the pace of real time.

if TYPE_CHECKING:
    from pygame import Event, Surface

SPEEDS = (1.0, 2.0, 4.0, 8.0, 0.5)
RADIANS_PER_PIXEL = 0.006


def _pygame() -> ModuleType:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
    import pygame

    return pygame


def has_display() -> bool:
    return sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


class Window:
    """It lists its keys. With a ``view``, which the pictures must follow, the mouse moves the camera."""

    def __init__(self, title: str, fps: float, view: View | None = None) -> None:
        self._pygame = _pygame()
        self._title = title
        self._fps = fps
        self._view = view
        self._clock = self._pygame.time.Clock()
        self._paused = False
        self._screen: Surface | None = None
        self.speed = 1.0
        self._steps = 0

    @classmethod
    def onto(cls, scene: Scene) -> Self:
        return cls("sb3_control", scene.steps_per_second, getattr(scene, "view", None))

    @staticmethod
    def available() -> bool:
        if not has_display():
            return False
        pygame = _pygame()
        try:
            pygame.display.init()
        except pygame.error:
            return False
        return pygame.display.get_driver() not in ("dummy", "offscreen")

    def show(self, frame: Image) -> bool:
        return self.follow(lambda: frame)

    def follow(self, draw: Callable[[], Image]) -> bool:
        """Show a step. Return False once the user has quit. It does not return while paused."""
        self._steps += 1
        if self._steps % max(self.speed, 1):  # Drawing every step would hold a higher speed back.
            return True
        while True:
            self._paint(draw())
            if not all(map(self._obey, self._pygame.event.get())):
                return False
            self._clock.tick(30 if self._paused else self._fps * min(self.speed, 1))
            if not self._paused:
                return True

    def _obey(self, event: "Event") -> bool:
        pygame = self._pygame
        key = event.key if event.type == pygame.KEYDOWN else None
        self._paused ^= key == pygame.K_SPACE
        if key == pygame.K_s:
            self.speed = SPEEDS[(SPEEDS.index(self.speed) + 1) % len(SPEEDS)]
        if self._view and event.type == pygame.MOUSEMOTION and event.buttons[0]:
            self._view.orbit(*(RADIANS_PER_PIXEL * pixels for pixels in event.rel))
        if self._view and event.type == pygame.MOUSEWHEEL:
            self._view.magnify(1.15**event.y)
        return bool(event.type != pygame.QUIT and key not in (pygame.K_q, pygame.K_ESCAPE))

    @property
    def keys(self) -> str:
        mouse = "drag: orbit    wheel: zoom    " if self._view else ""
        return (
            f"{mouse}space: {'go on' if self._paused else 'pause'}    S: speed ({self.speed:g}x)    Q: quit"
        )

    def _paint(self, frame: Image) -> None:
        pygame, picture = self._pygame, self._pygame.surfarray.make_surface(frame.swapaxes(0, 1))
        screen = self._screen = self._screen or self._open(picture.get_size())
        place = picture.get_rect().fit(screen.get_rect())
        screen.fill(frame[0, 0].tolist())
        screen.blit(pygame.transform.smoothscale(picture, place.size), place)
        keys = self._font.render(f" {self.keys} ", True, (40, 48, 60), (243, 245, 248))
        screen.blit(keys, (8, screen.get_height() - keys.get_height() - 8))
        pygame.display.flip()

    def _open(self, size: tuple[int, int]) -> "Surface":
        pygame = self._pygame
        try:
            pygame.display.init()
            screen: Surface = pygame.display.set_mode(size, pygame.RESIZABLE)
        except pygame.error as error:
            raise SceneError(f"Cannot open a window: {error}") from error
        pygame.display.set_caption(self._title)
        pygame.font.init()
        self._font = pygame.font.Font(None, 20)
        return screen

    def close(self) -> None:
        if self._screen is not None:
            self._pygame.display.quit()
        self._screen = None
