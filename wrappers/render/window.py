"""This module shows pictures at the pace of real time."""

import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Self

from ..errors import SceneError
from ..scene import Scene
from ..types import Image
from .view import View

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
