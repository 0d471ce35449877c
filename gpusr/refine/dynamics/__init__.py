"""This package chooses a system of differential equations, and fits it to trajectories."""
