"""Agents that forge their own tools, and improve themselves within bounds.

    config                                 what is allowed
    request, validation, lifecycle         from a request to a tool, and the two tiers of tools
    judges                                 the models that approve a tool
    inventory                              which tools an agent has in a session
    composing                              tools made of tools
    source                                 source that is not persisted
    improvement                            how an agent changes itself

The folder may import `tools`, `definitions` and what lies below.
"""
