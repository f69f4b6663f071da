"""Reads a dataset folder, writes a model folder. Needs only torch, numpy and pyarrow."""
