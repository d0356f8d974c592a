"""A session's actor: it takes requests, commits what the core decides, and starts the effects."""
