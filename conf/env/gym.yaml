# Any Gymnasium env: env=gym env.id=ID, or just env=ID or env=MODULE:ID.
name: gym
