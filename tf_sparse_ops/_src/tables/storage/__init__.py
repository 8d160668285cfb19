"""The variables of a layer's table, and all that is done with them outside a call."""
