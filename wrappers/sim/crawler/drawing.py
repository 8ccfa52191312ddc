"""A picture of the built-in Crawler."""

import math

from ...canvas import Canvas
from ...scene import Flags, Floats, Image
from ..algebra import Z, add, rotate, scale
from ..drawing import DARK, FOOT_DOWN, GRID, HAND, LIMB, SHADOW
from ..rigid import load
from . import body as crawler


def draw_crawler(bodies: Floats, touching: Flags) -> Image:
    """One crawler, from a camera that follows it. A part changes colour while it touches the ground."""
    torso, floor = load(bodies[crawler.TORSO]), crawler.GROUND_HEIGHT
    x, _, z = torso.position
    canvas = Canvas((x + 3.0, floor + 4.2, z - 8.5), (x, floor + 0.9, z), zoom=1.5)
    left, near = 2 * math.floor(x / 2) - 30, 2 * math.floor(z / 2) - 4
    for offset in range(0, 52, 2):
        canvas.line([(left + offset, floor, near), (left + offset, floor, near + 50)], GRID)
        canvas.line([(left, floor, near + offset), (x + 9 + offset, floor, near + offset)], GRID)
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
