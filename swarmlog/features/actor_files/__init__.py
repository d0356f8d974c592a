"""Actor files: agents that are written in YAML or JSON.

`parsing` reads a file, and `config` holds it as it was written. When it is to run, `variables`
fills it in, `checking` holds it to `schema`, `dangers` says what needs consent, and `assembly`
makes the agent, with the tools of `toolbox` and their `parameters`. `registry` keeps files by
name, and `editors` gives the JSON Schema. It may import `graphs` and what lies below.
"""
