defaults:
  - reacher20
  - _self_

name: reacher1
num_agents: 1
