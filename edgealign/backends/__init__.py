"""The ways to run a stage's networks."""
