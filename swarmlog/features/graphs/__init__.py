"""The graphs that an actor file can name, and the plans of changes that some of them make.

    graph, builtin                   what a graph is, and the graphs with their nodes
    excerpts, texts                  reading the project
    proposals                        from a model's reply to a plan
    plans                            a plan, storing it, and writing it to the project
    sandbox_tools                    running code in the sandbox

The folder may import `actors`, `tools`, `definitions` and what lies below.
"""
