"""Formulas: the operator table, postfix programs, their text and their float64 meaning."""
