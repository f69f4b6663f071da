"""Read each family of datasets into RawTables.

To add a dataset, write a module here that declares its Columns and has a function from a TableReader to RawTables
(`taobao` is a short example). Then add a Release that names this function, and the dataset's own terms of use, to
`pipeline.sources.catalog.RELEASES`.
"""
