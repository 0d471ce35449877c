"""The fitting of a formula's parameters, in float64 on the CPU."""
