"""The agent actor: `host` has its model client and resources, and `attempts` its tool calls.

It may import `state`, `remote` and `requests`, and the layers below `actors`.
"""
