"""Step and observation kernels of the course's Crawler.

Each crawler is alone on an infinite plane: the player's walls and neighboring crawlers are left out.
"""

from typing import NamedTuple

from ..step import Flags, Floats
from . import crawler_body, crawler_body as crawler, solver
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
from .solver import LANES, SPIN, VELOCITY, System, lane_vec, put_lane

MAX_SPIN = 100.0  # rad/s
SPEED_REWARD, FACING_REWARD, FALL_REWARD = 0.03, 0.01, -1.0  # the first two per tick
TORSO_SCALE = 1.05

ACT_HIP, ACT_KNEE, ACT_HIP_STRENGTH, ACT_KNEE_STRENGTH, ACTION_SIZE = 0, 8, 12, 16, 20
OBS_HEADING, OBS_HEIGHT, OBS_AXES, OBS_TORSO, OBS_LEGS, OBSERVATION_SIZE = 0, 3, 4, 10, 17, 129
OBS_ORIGIN, OBS_COMMAND, OBS_PER_PART = 7, 10, 14  # within a leg part's block


class CrawlerState(NamedTuple):
    """State arrays, with one row per agent."""

    bodies: Floats
    touching: Flags
    commands: Floats
    heading: Floats
    """Unit vector to the target, as it was before the latest tick."""


@inline
def set_commands(commands: Floats, action: Floats) -> None:
    """Convert an action in [-1, 1] to the parts' motor commands in [0, 1]."""
    for leg in range(crawler_body.LEGS):
        upper, lower = 1 + 2 * leg, 2 + 2 * leg
        commands[upper, crawler_body.COMMAND_X] = (action[ACT_HIP + 2 * leg] + 1) / 2
        commands[upper, crawler_body.COMMAND_Y] = (action[ACT_HIP + 2 * leg + 1] + 1) / 2
        commands[upper, crawler_body.STRENGTH] = (action[ACT_HIP_STRENGTH + leg] + 1) / 2
        commands[lower, crawler_body.COMMAND_X] = (action[ACT_KNEE + leg] + 1) / 2
        commands[lower, crawler_body.STRENGTH] = (action[ACT_KNEE_STRENGTH + leg] + 1) / 2


@inline
def tick_reward(torso: Body, heading: Floats) -> float:
    """Return the reward for moving toward the target and facing it, and update ``heading`` in place."""
    to_target = sub(crawler.TARGET, torso.position)
    direction = scale(to_target, 1 / max(length(to_target), 1e-9))
    put(heading, 0, direction)
    return SPEED_REWARD * dot(torso.velocity, direction) + FACING_REWARD * dot(
        rotate(torso.rotation, Z), direction
    )


@subroutine
def begin_tick(system: System, lane: int, state: CrawlerState, agent: int, slerp: bool) -> bool:
    """Apply gravity and drag to one crawler, and add its constraint rows.

    :return: whether it fell, that is, its torso or an upper leg has just touched the ground
    """
    bodies, fell = state.bodies[agent], False
    for part in range(crawler_body.PARTS):
        body = accelerate(load(bodies[part]), ZERO, MAX_SPIN, crawler_body.TICK)
        store(bodies[part], body)
        put_lane(system.speeds, part, VELOCITY, lane, body.velocity + body.spin)
    put_lane(system.speeds, crawler.GROUND, VELOCITY, lane, ZERO + ZERO)
    for part in range(1, crawler_body.PARTS):
        crawler_body.add_joint(system, lane, bodies, part, state.commands[agent, part], slerp)
    crawler_body.add_part_contacts(system, lane, bodies)
    for part in range(crawler_body.PARTS):
        touches = crawler_body.add_ground_contacts(system, lane, bodies, part)
        fell |= (
            touches
            and not state.touching[agent, part]
            and (part == crawler_body.TORSO or crawler.is_upper(part))
        )
        state.touching[agent, part] = touches
    return fell


@subroutine
def end_tick(settled: Floats, moving: Floats, lane: int, bodies: Floats) -> None:
    """Move one crawler at the ``moving`` velocities, and store the ``settled`` ones for the next tick."""
    for part in range(crawler_body.PARTS):
        body = load(bodies[part])
        spin, velocity = lane_vec(settled, part, SPIN, lane), lane_vec(settled, part, VELOCITY, lane)
        body = Body(body.position, body.rotation, spin, velocity)
        body = move(
            body,
            lane_vec(moving, part, VELOCITY, lane),
            lane_vec(moving, part, SPIN, lane),
            crawler_body.TICK,
        )
        store(bodies[part], body)


@strict_kernel
def step(state: CrawlerState, actions: Floats, slerp: bool, rewards: Floats, fallen: Flags) -> None:
    """Advance every crawler by one env step. Actions must be in [-1, 1]."""
    system = solver.new_system(crawler_body.SLOTS, crawler.INVERSE_MASSES)
    for agent in range(len(actions)):
        set_commands(state.commands[agent], actions[agent])
        rewards[agent] = 0.0
    for start in range(0, len(actions), LANES):
        block = range(start, min(start + LANES, len(actions)))
        for _ in range(crawler.TICKS_PER_STEP):
            for agent in block:
                rewards[agent] += tick_reward(
                    load(state.bodies[agent, crawler_body.TORSO]), state.heading[agent]
                )
                if begin_tick(system, agent - start, state, agent, slerp):
                    rewards[agent], fallen[agent] = FALL_REWARD, True
            moving = solver.solve(system)
            for agent in block:
                end_tick(system.speeds, moving, agent - start, state.bodies[agent])


@strict_kernel
def observe(state: CrawlerState, obs: Floats) -> None:
    """Write the observations into ``obs``, in the player's layout."""
    for agent in range(len(obs)):
        row, torso = obs[agent], load(state.bodies[agent, crawler_body.TORSO])
        put(row, OBS_HEADING, vec_at(state.heading[agent], 0))
        row[OBS_HEIGHT] = torso.position[1]
        put(row, OBS_AXES, rotate(torso.rotation, Z) + rotate(torso.rotation, Y))
        for part in range(crawler_body.PARTS):
            body = load(state.bodies[agent, part])
            start = OBS_TORSO if part == crawler_body.TORSO else OBS_LEGS + (part - 1) * OBS_PER_PART
            put(row, start, (1.0 * state.touching[agent, part], *body.velocity, *body.spin))
            if part != crawler_body.TORSO:
                origin = crawler.point_along(body, crawler.ORIGIN_RADIAL[part] - crawler.CENTER_RADIAL[part])
                local = rotate(conjugate(torso.rotation), sub(origin, torso.position))
                put(row, start + OBS_ORIGIN, scale(local, 1 / TORSO_SCALE))
                for index in range(crawler_body.COMMAND_SIZE):
                    row[start + OBS_COMMAND + index] = state.commands[agent, part, index]
