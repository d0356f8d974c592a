"""Running users' functions, and the tools that come with swarmlog.

`user_code` runs a function in a thread or task, `attempts` runs a tool call at most once, and
`hook_calls` runs hooks. `builtin` holds actor files' tools, `workspace` bounds them to the working
folder, and `drafts` writes files whole. It imports `definitions` and what lies below.
"""
