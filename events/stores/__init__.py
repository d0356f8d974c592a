"""The implementations of `Log`, in a folder for each database. They import only `events`.

`locations` opens a store by its name. Both read with `tables` and write with `group_commit`.
`revisions` numbers the changes to their tables.
"""
