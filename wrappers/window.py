"""Shows pictures at the pace of real time."""

import os
import sys
from types import ModuleType
from typing import TYPE_CHECKING

from .scene import Image, SceneError

if TYPE_CHECKING:
    from pygame import Surface


def _pygame() -> ModuleType:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
    import pygame

    return pygame


def has_display() -> bool:
    return sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


class Window:
    """Space pauses; Q, Escape or closing the window quits."""

    def __init__(self, title: str, fps: float) -> None:
        self._pygame, self._title, self._fps = _pygame(), title, fps
        self._clock, self._paused = self._pygame.time.Clock(), False
        self._screen: Surface | None = None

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
        """Return False once the user has quit. It does not return while paused."""
        pygame, picture = self._pygame, self._pygame.surfarray.make_surface(frame.swapaxes(0, 1))
        if self._screen is None:
            try:
                pygame.display.init()
                self._screen = pygame.display.set_mode(picture.get_size(), pygame.RESIZABLE)
            except pygame.error as error:
                raise SceneError(f"Cannot open a window: {error}") from error
        while True:
            for event in pygame.event.get():
                key = event.key if event.type == pygame.KEYDOWN else None
                if event.type == pygame.QUIT or key in (pygame.K_q, pygame.K_ESCAPE):
                    return False
                self._paused ^= key == pygame.K_SPACE
            pygame.display.set_caption(
                f"{self._title} - space: {'go on' if self._paused else 'pause'}, Q: quit"
            )
            place = picture.get_rect().fit(self._screen.get_rect())
            self._screen.fill(frame[0, 0].tolist())
            self._screen.blit(pygame.transform.smoothscale(picture, place.size), place)
            pygame.display.flip()
            self._clock.tick(self._fps)
            if not self._paused:
                return True

    def close(self) -> None:
        if self._screen is not None:
            self._pygame.display.quit()
        self._screen = None
