# Any Gymnasium task with continuous actions: env=gym env.id=ID, or just env=ID.
name: gym
