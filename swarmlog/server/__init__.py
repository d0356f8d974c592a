"""The HTTP API. `create_app` and `Caller` are public, and so are the routes.

    app.py         puts the parts together
    routes.py      the routes
    chat/          the routes for chat UIs: OpenAI's Chat Completions, and AG-UI
    middleware.py  checks of hosts and origins, and response headers
    errors.py      errors as JSON
    callers.py     authentication: who is asking
    access.py      authorisation: what that caller may reach
    schemas.py     request and response bodies, and what a client sees of them
    parsing.py     reading bodies and query parameters, within limits
    streams.py     a turn as server-sent events
    metrics.py     Prometheus metrics
    process.py     listening and draining, for `agents serve`

It may import anything but the command line and the inspector. It imports FastAPI, which is slow, so
nothing imports it until something is served.
"""

from swarmlog.server.app import create_app
from swarmlog.server.callers import Caller

__all__ = ["Caller", "create_app"]
