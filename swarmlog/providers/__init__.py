"""Models: one module for each wire protocol, the offline ones, and retries around them all.

`messages`, `responses` and `chat` each write a request and read a reply, as plain data. `served`
carries those through an SDK, which only its `…_client` module imports, and only when a model
needs it. Every reply passes through `retries`, where `thinking` is taken out of its text.
`embedders` and `local_embedder` turn text into vectors. The folder imports `definitions` and what
lies below.
"""
