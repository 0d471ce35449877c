"""The advisers read the front and its residuals, and suggest formulas and variables."""
