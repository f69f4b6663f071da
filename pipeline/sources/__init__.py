"""Where raw data comes from, and one reader per dataset family."""
