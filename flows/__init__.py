"""Joins the pipeline to the models. Each module at this level is one Prefect flow."""
