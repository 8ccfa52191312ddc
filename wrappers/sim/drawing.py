"""This module holds the colours that the simulators' pictures share."""

GRID, SHADOW = (190, 197, 209), (203, 209, 219)
DARK, LIMB, HAND = (70, 80, 96), (132, 146, 168), (40, 112, 220)
GOAL, GOAL_LIT, FOOT_DOWN = (150, 158, 172, 70), (30, 200, 100, 125), (240, 150, 50)
