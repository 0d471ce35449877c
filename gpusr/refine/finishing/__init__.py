"""The last stage of a fit, which takes candidates to all rows and makes records of them."""
