"""Each module here is a source of item vectors, which recipes, plans and the audit find by themselves.

Planning imports all of them, so a module imports numpy, polars and the like only inside its builder.
"""
