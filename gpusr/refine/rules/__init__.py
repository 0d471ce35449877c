"""This package holds the rules that rewrite a normal form as one of its neighbours."""
