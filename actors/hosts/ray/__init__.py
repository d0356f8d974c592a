"""Sessions and agents in Ray actors.

`hosting` connects to a `cluster` and starts a `supervisor` for the runtime. The supervisor starts
the `actors` in a `worker_environment`, on the nodes that a `balancer` picks. Each is `supervised`:
replaced when it dies, or when one of the `watchdogs` ends it. Callers find an actor through a
`directory`, and call it by `rpc`. Sandboxed runs are `tasks`. Only `internals` uses Ray's private
names.
"""
