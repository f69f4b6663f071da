"""The IMDb stages match each movie to its IMDb title, and look up its directors and cast."""
