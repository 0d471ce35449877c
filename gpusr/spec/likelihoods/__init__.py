"""The likelihoods: how each loss scores predictions, and what it gives the kernels to fit."""
