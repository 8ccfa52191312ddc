"""Reward signals add to what is learnt from, and never to a score: curiosity, RND and GAIL."""
