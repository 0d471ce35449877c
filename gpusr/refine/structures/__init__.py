"""The structures: which trees a search varies, and how those make a formula."""
