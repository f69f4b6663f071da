"""Dataset folders and model folders, read as tensors and written back."""
