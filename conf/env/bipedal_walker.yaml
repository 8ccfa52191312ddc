# Needs the extra "box2d".
name: bipedal_walker
id: BipedalWalker-v3
num_agents: 1
solve_score: 300
