"""Sessions and agents in Ray actors.

`hosting` connects to a `cluster` and starts a `supervisor` for the runtime. The supervisor starts
the `actors` in a `worker_environment`, and replaces those that die. Callers find an actor through a
`directory`, and call it by `rpc`. Sandboxed runs are `tasks`. Only `internals` uses Ray's private
names.
"""
