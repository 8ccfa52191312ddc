# Needs the extra "box2d".
name: lunar_lander
id: LunarLanderContinuous-v3
num_agents: 1
solve_score: 200
