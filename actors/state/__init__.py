"""State and storage. One session host of a runtime serves each scope's values.

`service` runs in that host, over `backends` and users' `adapters`. `access` is its client, for
handles, tools and hooks, and `reads` refuses their stale writes. This folder may import `remote`,
`feed`, `requests` and the layers below `actors`.
"""
