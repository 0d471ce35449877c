"""This package reads tables as people save them. docs/tables.md gives the rules."""
