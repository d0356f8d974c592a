"""Actor files: agents that are written in YAML or JSON.

`config` reads a file, and holds it as it was written. Before it runs, `schema`
expands its variables and checks it, and `loading` checks consent and makes the agent. `registry`
stores files by name. The folder may import `graphs` and what lies below.
"""
