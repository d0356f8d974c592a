"""State and storage. Each scope's values have their home in one session host of a runtime.

`keeper` is that home, and `access` the way to it from handles, tools and hooks.
It imports `providers`, `tools` and what lies below.
"""
