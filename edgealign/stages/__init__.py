"""The steps that a model is made of."""
