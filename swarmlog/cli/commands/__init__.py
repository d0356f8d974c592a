"""One module for each group of commands. Each has a `commands` that `program.py` finds.

A command returns its exit status, or None for 0, and fails by raising a `SwarmlogError`.
"""
