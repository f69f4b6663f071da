"""Downloading raw files."""
