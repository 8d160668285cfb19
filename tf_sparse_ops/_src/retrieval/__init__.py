"""Finding the best items of a catalogue, and attention over histories."""
