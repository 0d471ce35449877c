"""The float64 pipeline from the programs that a search finds to the models that it returns."""
