"""Updates of the rows that a gradient names."""
