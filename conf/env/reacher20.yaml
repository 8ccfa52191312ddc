name: reacher20
id: sb3_control/Reacher-v0
num_agents: 20
solve_score: 30
goal_size: 5.0
goal_speed: 1.0
