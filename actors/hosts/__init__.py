"""Where session hosts and agent hosts run: in Ray actors (`ray`), or in the caller (`inline`).

`hosting` is the interface of both, and `sweep` finds the turns that they must resume. This is the
top layer of `actors`, and may import all the others. Only `hosts.ray` imports Ray.
"""
