"""The graphs that an actor file can name, and the plans of changes that some of them make.

    table, graph, walk, options         the graphs, their shape, and running one
    analysis, planning, execution       the nodes
    survey, imports, excerpts, texts    reading the project
    proposals, validation, syntax       from a model's reply to a plan
    plans, diffs, ledger, applying      a plan, and writing it to the project
    running, packages                   running code in the sandbox

It may import `tools`, `definitions` and what lies below.
"""
