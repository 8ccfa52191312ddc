"""This module draws the built-in Crawler."""

from ...render.canvas import Canvas
from ...render.view import View
from ...types import Flags, Floats, Image
from ..algebra import Z, add, rotate, scale
from ..drawing import DARK, FOOT_DOWN, HAND, LIMB, SHADOW
from ..rigid import load
from . import body as crawler

TILE, REACH = 3.0, 12


def draw_crawler(bodies: Floats, touching: Flags, view: View | None = None) -> Image:
    """Draw one crawler, from a camera that follows it. A part changes colour while it touches the ground."""
    torso, floor = load(bodies[crawler.TORSO]), crawler.GROUND_HEIGHT
    x, _, z = torso.position
    canvas = Canvas((x + 3.0, floor + 4.2, z - 8.5), (x, floor + 0.9, z), zoom=1.5, view=view)
    left, near = round(x / TILE) - REACH, round(z / TILE) - REACH
    canvas.floor(floor, TILE, range(left, left + 2 * REACH + 1), range(near, near + 2 * REACH + 1))
    for part in range(crawler.PARTS):
        body, half, radius = load(bodies[part]), crawler.HALF_LENGTH[part], crawler.RADIUS[part]
        start, end = crawler.along(body, -half), crawler.along(body, half)
        canvas.shadow((start[0], floor, start[2]), (end[0], floor, end[2]), radius, SHADOW)
        colour = HAND if part == crawler.TORSO else DARK if crawler.is_upper(part) else LIMB
        canvas.rod(start, end, radius, FOOT_DOWN if touching[part] else colour)
        if part != crawler.TORSO:
            above = load(bodies[crawler.parent_of(part)])
            canvas.rod(crawler.along(above, crawler.HALF_LENGTH[crawler.parent_of(part)]), start, 0.06, DARK)
    canvas.ball(add(torso.position, scale(rotate(torso.rotation, Z), 0.3)), 0.1, DARK)
    return canvas.finish()
