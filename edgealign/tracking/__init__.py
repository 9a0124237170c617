"""The parts of `Tracker`: one face's state, how faces look, and which face is whose."""
