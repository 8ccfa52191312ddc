name: crawler
id: sb3_control/Crawler-v0
num_agents: 12
solve_score: 2000
recent_lives: 100
