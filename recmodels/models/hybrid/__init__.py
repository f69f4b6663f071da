"""recmill's own model: closed-form predictors, stacked by a small network."""
