"""The generate stage writes the demo's synthetic raw files."""
