"""The likelihoods say how each loss scores predictions, and what it gives the kernels to fit."""
