"""The stages that turn raw data into a dataset."""
