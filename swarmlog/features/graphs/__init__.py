"""The graphs that an actor file can name, and the plans of changes that some of them make.

    graph, builtin                   what a graph is, and the graphs with their nodes
    excerpts, outline, texts         reading the project
    proposals, diffs                 from a model's reply to the steps that it means
    validation, syntax               from those steps to a plan, or to faults
    plans                            a plan, storing it, and writing it to the project
    sandbox_tools, copies            running code in the sandbox, on a copy of the project

The folder may import `actors`, `tools`, `definitions` and what lies below.
"""
