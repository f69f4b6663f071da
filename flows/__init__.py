"""Joins the pipeline to the models. The only package that knows Prefect."""
