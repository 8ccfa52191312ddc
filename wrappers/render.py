"""Software renderer for the simulators, which needs no display or GPU, and a real-time viewer."""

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

if TYPE_CHECKING:
    from pygame import Event, Surface

WIDTH, HEIGHT = 800, 480
OVERSAMPLING = 2
BACKGROUND = (243, 245, 248)
TEXT = (40, 48, 60)
TILES = ((232, 236, 241), (225, 230, 237))
Color = tuple[int, ...]
Pixel = tuple[float, float]
Point = Sequence[float] | Floats

_MIN_PITCH, _MAX_PITCH = math.radians(4), math.radians(88)
SPEEDS = (1.0, 2.0, 4.0, 8.0, 0.5)  # playback speeds that the S key cycles through
RADIANS_PER_PIXEL = 0.006


@dataclass
class View:
    """The user's camera adjustment, relative to the env's default camera. Angles are in radians."""

    yaw: float = 0.0
    pitch: float = 0.0
    zoom: float = 1.0

    def orbit(self, across: float, down: float) -> None:
        self.yaw += across
        self.pitch = min(max(self.pitch + down, -0.7), 1.2)

    def magnify(self, factor: float) -> None:
        self.zoom = min(max(self.zoom * factor, 0.4), 8.0)

    def rotate_offset(self, offset: Floats) -> Floats:
        """Apply yaw and pitch to the offset from the camera's target to its eye, staying above the floor."""
        distance = float(np.linalg.norm(offset))
        yaw = math.atan2(offset[0], offset[2]) + self.yaw
        pitch = min(max(math.asin(offset[1] / distance) + self.pitch, _MIN_PITCH), _MAX_PITCH)
        horizontal = math.cos(pitch)
        direction = [horizontal * math.sin(yaw), math.sin(pitch), horizontal * math.cos(yaw)]
        return np.multiply(distance, direction)


class Canvas:
    """Perspective drawing of balls and rods, in Unity's axes.

    ``floor``, ``line`` and ``shadow`` draw immediately. ``finish`` draws balls and rods from far to near.

    :param zoom: focal length, in image heights
    """

    def __init__(self, eye: Point, target: Point, zoom: float, view: View | None = None) -> None:
        view = view or View()
        offset = view.rotate_offset(np.subtract(eye, target))
        self._eye = np.add(target, offset)
        self._focal_length = view.zoom * zoom * HEIGHT * OVERSAMPLING
        forward = _normalize(-offset)
        right = _normalize(np.cross((0, 1, 0), forward))
        self._axes = np.array([right, np.cross(forward, right), forward])
        self._image = Pillow.new("RGB", (WIDTH * OVERSAMPLING, HEIGHT * OVERSAMPLING), BACKGROUND)
        self._draw = ImageDraw.Draw(self._image, "RGBA")
        self._solids: list[tuple[float, Pixel, Pixel, float, Color]] = []

    def _project(self, points: Sequence[Point] | Floats) -> tuple[list[Pixel], Floats]:
        """Return the pixel coordinates and the depths of points in world space."""
        x, y, depth = self._axes @ (np.array(points, float) - self._eye).T
        depth = np.maximum(depth, 0.1)
        across = self._image.width / 2 + self._focal_length * x / depth
        down = self._image.height / 2 - self._focal_length * y / depth
        return list(zip(across.tolist(), down.tolist(), strict=True)), depth

    def floor(self, height: float, size: float, across: range, along: range) -> None:
        """Draw checkered tiles, with tile (0, 0) centered on the origin."""
        tiles = list(product(across, along))
        corners = (np.array(tiles)[:, None] + [(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)]) * size
        pixels, depths = self._project(np.insert(corners.reshape(-1, 2), 1, height, axis=1))
        # Skip tiles that reach behind the camera.
        for index in np.flatnonzero(depths.reshape(-1, 4).min(axis=1) > 0.5):
            self._draw.polygon(pixels[4 * index : 4 * index + 4], TILES[sum(tiles[index]) % 2])

    def line(self, points: Sequence[Point] | Floats, color: Color) -> None:
        self._draw.line(self._project(points)[0], color, OVERSAMPLING)

    def shadow(self, start: Point, end: Point, radius: float, color: Color) -> None:
        ends, depths = self._project([start, end])
        self._capsule(ends[0], ends[1], self._focal_length * radius / depths.mean(), color)

    def rod(self, start: Point, end: Point, radius: float, color: Color) -> None:
        ends, depths = self._project([start, end])
        depth = depths.mean()
        self._solids.append((depth - radius, ends[0], ends[1], self._focal_length * radius / depth, color))

    def ball(self, center: Point, radius: float, color: Color) -> None:
        """Add a ball, which is translucent if ``color`` has an alpha channel."""
        self.rod(center, center, radius, color)

    def _capsule(self, start: Pixel, end: Pixel, radius: float, color: Color) -> None:
        for x, y in {start, end}:
            self._draw.ellipse((x - radius, y - radius, x + radius, y + radius), color)
        if start != end:
            self._draw.line([start, end], color, round(2 * radius))

    def finish(self) -> Image:
        """Draw the balls and rods, and return the RGB image."""
        for _, start, end, radius, color in sorted(self._solids, key=lambda solid: -solid[0]):
            if len(color) == 4:
                self._capsule(start, end, radius, color)
                continue
            # Shade opaque solids with three nested capsules, lit from the upper left.
            for size, light in ((1.0, 0.78), (0.78, 1.0), (0.36, 1.18)):
                shift = 0.55 * (1 - size) * radius
                ends = [(x - shift, y - shift) for x, y in (start, end)]
                shade = tuple(min(int(channel * light), 255) for channel in color)
                self._capsule(ends[0], ends[1], size * radius, shade)
        return np.array(self._image.reduce(OVERSAMPLING))


def add_caption(frame: Image, text: str) -> Image:
    """Return a copy of the frame with ``text`` in its top left corner."""
    image = Pillow.fromarray(frame)
    ImageDraw.Draw(image).text((14, 10), text, TEXT, _load_font(), stroke_width=2, stroke_fill=BACKGROUND)
    return np.array(image)


@cache
def _load_font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(18)


def _normalize(vector: Floats) -> Floats:
    return np.asarray(vector / np.linalg.norm(vector))


def _import_pygame() -> ModuleType:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
    import pygame

    return pygame


def has_display() -> bool:
    return sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


class Window:
    """Window that shows frames in real time, with a line that lists its controls.

    :param view: camera adjustment for the mouse to control. The frames must be rendered with it
    """

    def __init__(self, title: str, fps: float, view: View | None = None) -> None:
        self._pygame = _import_pygame()
        self._title = title
        self._fps = fps
        self._view = view
        self._clock = self._pygame.time.Clock()
        self._paused = False
        self._screen: Surface | None = None
        self.speed = 1.0
        self._steps = 0

    @classmethod
    def from_scene(cls, scene: Scene) -> Self:
        """Create a window with the env's frame rate and, if it has one, its camera view."""
        return cls("sb3_control", scene.steps_per_second, getattr(scene, "view", None))

    @staticmethod
    def available() -> bool:
        """Return whether a visible window can be opened."""
        if not has_display():
            return False
        pygame = _import_pygame()
        try:
            pygame.display.init()
        except pygame.error:
            return False
        return pygame.display.get_driver() not in ("dummy", "offscreen")

    def show(self, frame: Image) -> bool:
        return self.follow(lambda: frame)

    def follow(self, draw: Callable[[], Image]) -> bool:
        """Show one env step, and block while paused.

        :param draw: function that renders the frame. It is not called for skipped steps
        :return: False once the user has quit
        """
        self._steps += 1
        if self._steps % max(self.speed, 1):  # Skip frames, or rendering would limit the speed.
            return True
        while True:
            self._paint(draw())
            if not all(map(self._handle_event, self._pygame.event.get())):
                return False
            self._clock.tick(30 if self._paused else self._fps * min(self.speed, 1))
            if not self._paused:
                return True

    def _handle_event(self, event: "Event") -> bool:
        """Apply a keyboard or mouse event. Return False if it asks to quit."""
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
        """Help line that lists the controls."""
        mouse = "drag: orbit    wheel: zoom    " if self._view else ""
        return (
            f"{mouse}space: {'resume' if self._paused else 'pause'}    S: speed ({self.speed:g}x)    Q: quit"
        )

    def _paint(self, frame: Image) -> None:
        pygame, image = self._pygame, self._pygame.surfarray.make_surface(frame.swapaxes(0, 1))
        screen = self._screen = self._screen or self._open(image.get_size())
        rect = image.get_rect().fit(screen.get_rect())
        screen.fill(frame[0, 0].tolist())
        screen.blit(pygame.transform.smoothscale(image, rect.size), rect)
        keys = self._font.render(f" {self.keys} ", True, TEXT, BACKGROUND)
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
