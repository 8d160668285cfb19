"""Dense layers on many short rows, as of nodes or of examples."""
