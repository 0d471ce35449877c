"""What Python users call: the estimator, its options, `Evaluator` and `Population`."""
