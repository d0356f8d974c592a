"""What users write: agents, swarms, tools and settings, each checked as it is built.

    agent, swarm, policy, state, embedder           what is declared; `agent` has capabilities too
    tool, signature, schemas                        tools, and their JSON Schemas
    settings, hooks, layers, configuration          settings and hooks, and how they layer
    model, providers, purposes, options, choice     which model is called, where, and how
    context, state_handles                          what running code is given
    checks                                          validation of arguments

Nothing here opens a file or a connection. It may import `sandbox`, `projections` and `events`.
"""
