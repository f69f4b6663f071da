"""How a request becomes a plan of stages, and how a plan is run: in this process, under Prefect or on Dask."""
