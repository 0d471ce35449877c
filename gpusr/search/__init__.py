"""This package searches for a formula. Python holds the policy, and the back end the population."""
