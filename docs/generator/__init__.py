"""Generate the pages in docs/reference from the code. `make reference` writes them.

They are committed as plain Markdown, so that they can be read on a git host as well as on the site.
"""
