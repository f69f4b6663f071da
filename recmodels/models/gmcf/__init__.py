"""GMCF, which matches a user's attribute graph with an item's."""
