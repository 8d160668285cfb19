"""Training on several machines, with each row of a table on one of them."""
