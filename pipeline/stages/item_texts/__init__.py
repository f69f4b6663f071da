"""The item-texts stage joins some of each item's columns into the text that the encoders read."""
