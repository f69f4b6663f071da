"""Models that know an item by its text, tags and attributes, and so can score one without events."""
