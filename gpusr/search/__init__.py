"""The search for a formula. Python holds the policy, and the back end holds the population."""
