"""Scoring models on labelled pictures."""
