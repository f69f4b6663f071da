"""Keys, manifests, locks and atomic publishing."""
