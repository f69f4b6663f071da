"""From a movie to its IMDb title, and from there to its directors and cast."""
