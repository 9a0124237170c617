"""The recipes of the shipped models, and presets for your own."""
