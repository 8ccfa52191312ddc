"""Pictures of the built-in simulators."""

import math

import numpy as np

from ..canvas import Canvas
from ..scene import Flags, Floats, Image
from . import crawler_body as crawler
from . import reacher_physics as arm
from .algebra import Y, Z, add, rotate, scale
from .rigid import load

GRID, SHADOW = (205, 211, 220), (214, 219, 227)
DARK, LIMB, HAND = (70, 80, 96), (132, 146, 168), (40, 112, 220)
GOAL, GOAL_LIT, FOOT_DOWN = (150, 158, 172, 70), (30, 200, 100, 125), (240, 150, 50)
ARM_SPACING, MOST_ARMS = 22.0, 100


def draw_reacher(limbs: Floats, goals: Floats, goal_size: float) -> Image:
    """The first hundred arms, on a grid. A goal lights up while it pays."""
    count = min(len(limbs), MOST_ARMS)
    columns = math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    size, centre = (
        ARM_SPACING * max(columns, rows * 1.22, 1.9),
        np.array([(columns - 1) / 2, -0.2, (rows - 1.3) / 2 + 0.04 * rows]) * ARM_SPACING,
    )
    canvas = Canvas(centre + size * np.array([0.0, 1.45, -1.75]), centre, zoom=3.3)
    orbit = np.array([arm.goal_position(degrees) for degrees in range(0, 361, 10)])
    for index in range(count):
        base = np.array([index % columns, 0, index // columns]) * ARM_SPACING
        upper, lower, degrees = (
            load(limbs[index, arm.UPPER]),
            load(limbs[index, arm.LOWER]),
            goals[index, arm.ANGLE],
        )
        elbow = base + add(upper.position, scale(rotate(upper.rotation, Y), arm.ELBOW_ON_UPPER))
        hand = base + arm.along_lower(lower, arm.HAND)
        canvas.line(base + orbit, GRID)
        canvas.ball(base, 0.9, DARK)
        canvas.rod(base, elbow, 0.5, LIMB)
        canvas.rod(elbow, hand, 0.5, LIMB)
        canvas.ball(hand, arm.HAND_RADIUS, HAND)
        lit = arm.in_goal(lower, degrees, goal_size)
        canvas.ball(base + arm.goal_position(degrees), goal_size / 2, GOAL_LIT if lit else GOAL)
    return canvas.finish()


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
