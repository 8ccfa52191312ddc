"""This module takes a step of the course's Crawler: actions, ticks, reward and observations.

Each crawler is alone on endless ground: the player's walls and neighbours are left out.
"""

from typing import NamedTuple

from ..step import Flags, Floats
from . import crawler_body as crawler, solver
from .algebra import (
    ZERO,
    Body,
    Y,
    Z,
    accelerate,
    conjugate,
    dot,
    inline,
    length,
    load,
    move,
    put,
    rotate,
    scale,
    store,
    strict_kernel,
    sub,
    subroutine,
    vec_at,
)
from .crawler_body import (
    COMMAND_SIZE,
    COMMAND_X,
    COMMAND_Y,
    LEGS,
    PARTS,
    SLOTS,
    STRENGTH,
    TICK,
    TORSO,
    add_ground_contacts,
    add_joint,
    add_part_contacts,
)
from .solver import LANES, SPIN, VELOCITY, System, lane_vec, put_lane

MAX_SPIN = 100.0  # rad/s
SPEED_REWARD, FACING_REWARD, FALL_REWARD = 0.03, 0.01, -1.0  # the first two per tick
TORSO_SCALE = 1.05

ACT_HIP, ACT_KNEE, ACT_HIP_STRENGTH, ACT_KNEE_STRENGTH, ACTION_SIZE = 0, 8, 12, 16, 20
OBS_HEADING, OBS_HEIGHT, OBS_AXES, OBS_TORSO, OBS_LEGS, OBSERVATION_SIZE = 0, 3, 4, 10, 17, 129
OBS_ORIGIN, OBS_COMMAND, OBS_PER_PART = 7, 10, 14  # within a leg part's block


class Crawlers(NamedTuple):
    """This is the state, with a row per agent."""

    bodies: Floats
    touching: Flags
    commands: Floats
    heading: Floats
    """This is the unit vector to the target, as it was before the latest tick."""


@inline
def command(commands: Floats, action: Floats) -> None:
    for leg in range(LEGS):
        upper, lower = 1 + 2 * leg, 2 + 2 * leg
        commands[upper, COMMAND_X] = (action[ACT_HIP + 2 * leg] + 1) / 2
        commands[upper, COMMAND_Y] = (action[ACT_HIP + 2 * leg + 1] + 1) / 2
        commands[upper, STRENGTH] = (action[ACT_HIP_STRENGTH + leg] + 1) / 2
        commands[lower, COMMAND_X] = (action[ACT_KNEE + leg] + 1) / 2
        commands[lower, STRENGTH] = (action[ACT_KNEE_STRENGTH + leg] + 1) / 2


@inline
def tick_reward(torso: Body, heading: Floats) -> float:
    to_target = sub(crawler.TARGET, torso.position)
    direction = scale(to_target, 1 / max(length(to_target), 1e-9))
    put(heading, 0, direction)
    return SPEED_REWARD * dot(torso.velocity, direction) + FACING_REWARD * dot(
        rotate(torso.rotation, Z), direction
    )


@subroutine
def begin_tick(system: System, lane: int, state: Crawlers, agent: int, slerp: bool) -> bool:
    """Apply the free forces and build the rows. Return whether the torso or an upper leg starts to touch."""
    bodies, fell = state.bodies[agent], False
    for part in range(PARTS):
        body = accelerate(load(bodies[part]), ZERO, MAX_SPIN, TICK)
        store(bodies[part], body)
        put_lane(system.speeds, part, VELOCITY, lane, body.velocity + body.spin)
    put_lane(system.speeds, crawler.GROUND, VELOCITY, lane, ZERO + ZERO)
    for part in range(1, PARTS):
        add_joint(system, lane, bodies, part, state.commands[agent, part], slerp)
    add_part_contacts(system, lane, bodies)
    for part in range(PARTS):
        touches = add_ground_contacts(system, lane, bodies, part)
        fell |= touches and not state.touching[agent, part] and (part == TORSO or crawler.is_upper(part))
        state.touching[agent, part] = touches
    return fell


@subroutine
def end_tick(kept: Floats, moving: Floats, lane: int, bodies: Floats) -> None:
    for part in range(PARTS):
        body = load(bodies[part])
        body = Body(
            body.position,
            body.rotation,
            lane_vec(kept, part, SPIN, lane),
            lane_vec(kept, part, VELOCITY, lane),
        )
        store(
            bodies[part],
            move(body, lane_vec(moving, part, VELOCITY, lane), lane_vec(moving, part, SPIN, lane), TICK),
        )


@strict_kernel
def step(state: Crawlers, actions: Floats, slerp: bool, rewards: Floats, fallen: Flags) -> None:
    """Advance every crawler by one decision. The actions are within [-1, 1]."""
    system = solver.new_system(SLOTS, crawler.INVERSE_MASSES)
    for agent in range(len(actions)):
        command(state.commands[agent], actions[agent])
        rewards[agent] = 0.0
    for start in range(0, len(actions), LANES):
        block = range(start, min(start + LANES, len(actions)))
        for _ in range(crawler.TICKS_PER_STEP):
            for agent in block:
                rewards[agent] += tick_reward(load(state.bodies[agent, TORSO]), state.heading[agent])
                if begin_tick(system, agent - start, state, agent, slerp):
                    rewards[agent], fallen[agent] = FALL_REWARD, True
            moving = solver.solve(system)
            for agent in block:
                end_tick(system.speeds, moving, agent - start, state.bodies[agent])


@strict_kernel
def observe(state: Crawlers, obs: Floats) -> None:
    for agent in range(len(obs)):
        row, torso = obs[agent], load(state.bodies[agent, TORSO])
        put(row, OBS_HEADING, vec_at(state.heading[agent], 0))
        row[OBS_HEIGHT] = torso.position[1]
        put(row, OBS_AXES, rotate(torso.rotation, Z) + rotate(torso.rotation, Y))
        for part in range(PARTS):
            body = load(state.bodies[agent, part])
            start = OBS_TORSO if part == TORSO else OBS_LEGS + (part - 1) * OBS_PER_PART
            put(row, start, (1.0 * state.touching[agent, part], *body.velocity, *body.spin))
            if part != TORSO:
                origin = crawler.along(body, crawler.ORIGIN_RADIAL[part] - crawler.CENTRE_RADIAL[part])
                local = rotate(conjugate(torso.rotation), sub(origin, torso.position))
                put(row, start + OBS_ORIGIN, scale(local, 1 / TORSO_SCALE))
                for index in range(COMMAND_SIZE):
                    row[start + OBS_COMMAND + index] = state.commands[agent, part, index]
