"""What leaves the store for other programs: lists, vectors, and the records of runs."""
