"""The oversample stage repeats the training rows of the rarer ratings or labels."""
