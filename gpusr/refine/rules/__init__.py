"""The rules that rewrite a normal form as one of its neighbours."""
