name: pendulum
id: Pendulum-v1
num_agents: 1
solve_score: -250
