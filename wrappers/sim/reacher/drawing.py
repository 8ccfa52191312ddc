"""This module draws the built-in Reacher."""

import math

import numpy as np

from ...render.canvas import Canvas
from ...render.view import View
from ...types import Floats, Image
from ..algebra import Y, add, rotate, scale
from ..drawing import DARK, GOAL, GOAL_LIT, GRID, HAND, LIMB, SHADOW
from ..rigid import load
from . import physics as arm

ARM_SPACING, MOST_ARMS = 22.0, 100
FLOOR = -14.5
"""This is just below a hand that hangs. The physics has no floor."""


def draw_reacher(limbs: Floats, goals: Floats, goal_size: float, view: View | None = None) -> Image:
    """Draw the first hundred arms on a grid. A goal lights up while it pays."""
    count = min(len(limbs), MOST_ARMS)
    columns = math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    size, centre = (
        ARM_SPACING * max(columns, rows * 1.22, 1.9),
        np.array([(columns - 1) / 2, -0.2, (rows - 1.3) / 2 + 0.04 * rows]) * ARM_SPACING,
    )
    canvas = Canvas(centre + size * np.array([0.0, 1.45, -1.75]), centre, zoom=3.3, view=view)
    canvas.floor(FLOOR, ARM_SPACING, range(-1, columns + 1), range(-1, rows + 1))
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
        for start, end, radius in ((base, elbow, 0.5), (elbow, hand, 0.5), (hand, hand, arm.HAND_RADIUS)):
            canvas.shadow((start[0], FLOOR, start[2]), (end[0], FLOOR, end[2]), radius, SHADOW)
        canvas.line(base + orbit, GRID)
        canvas.ball(base, 0.9, DARK)
        canvas.rod(base, elbow, 0.5, LIMB)
        canvas.rod(elbow, hand, 0.5, LIMB)
        canvas.ball(hand, arm.HAND_RADIUS, HAND)
        lit = arm.in_goal(lower, degrees, goal_size)
        canvas.ball(base + arm.goal_position(degrees), goal_size / 2, GOAL_LIT if lit else GOAL)
    return canvas.finish()
