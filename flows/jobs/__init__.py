"""The steps of each flow. They import no Prefect, so a cached run and the Python API take the same steps."""
