"""The default search for more than two classes."""
