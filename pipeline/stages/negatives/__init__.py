"""The negatives stage samples negative items for each user."""
