"""This package defines which trees a search varies, and how those trees make a formula."""
