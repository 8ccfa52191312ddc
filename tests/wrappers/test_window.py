import contextlib

import numpy as np
import pygame
import pytest

from sb3_control.wrappers import CrawlerScene, ReacherScene, Window


@pytest.fixture(params=[ReacherScene, CrawlerScene])
def viewer(request):
    """Yield a window, and a function that posts an event, shows steps and returns the frames drawn."""
    scene = request.param(2)
    scene.reset(0)

    def show(kind=None, steps=1, **event):
        images = []
        if kind:
            pygame.event.post(pygame.event.Event(kind, **event))
            window.follow(scene.render)
        for _ in range(steps):
            assert window.follow(lambda: images.append(scene.render()) or images[-1])
        return images

    with contextlib.closing(Window("test", 1000, scene.view)) as window:
        yield window, show


def test_mouse_orbits_and_zooms(viewer):
    _, show = viewer
    [first], [hovered] = show(), show(pygame.MOUSEMOTION, rel=(80, 20), buttons=(0, 0, 0))
    [dragged], [zoomed] = (
        show(pygame.MOUSEMOTION, rel=(80, 9999), buttons=(1, 0, 0)),
        show(pygame.MOUSEWHEEL, y=2),
    )
    assert np.array_equal(first, hovered)
    assert (first != dragged).any()
    assert (dragged != zoomed).any()


def test_speed_key_skips_frames(viewer):
    window, show = viewer
    assert len(show(steps=4)) == 4
    assert len(show(pygame.KEYDOWN, 4, key=pygame.K_s)) == 2
    assert all(word in window.keys for word in ("drag", "wheel", "space", "speed (2x)", "quit"))
