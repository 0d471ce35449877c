"""This package holds the estimators, their options, `Evaluator` and `Population`."""
