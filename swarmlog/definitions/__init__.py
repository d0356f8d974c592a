"""What users write: agents, swarms, tools and settings, each checked as it is built.

    agent, swarm, policy, state, embedder                      what is declared
    tool, tool_kinds, signature, hints, docstring, schemas     tools, and their schemas
    settings, hooks, layers, changes, kit                      configuration
    model, providers, purposes, choice                         which model
    options, endpoints                                         with which options, and where
    context, kept, abilities                                   what running code is given
    checks                                                     refusing a wrong definition

Nothing here opens a file or a connection. It imports `sandbox`, `projections` and `events`.
"""
