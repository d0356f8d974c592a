"""Running users' functions, and the tools that come with swarmlog.

`user_code` runs a function in a thread or task, and `hook_calls` runs hooks and reads their
answers. `builtin` holds actor files' tools, `workspace` confines them to the working folder, and
`atomic_write` writes files. The folder may import `definitions` and what lies below.
"""
