"""Prometheus metrics. No label holds anything that a caller chose."""

from http import HTTPMethod

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from starlette.types import Scope

from swarmlog.runtime import Runtime

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_SECONDS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600)


class Metrics:
    def __init__(self) -> None:
        registry = self._registry = CollectorRegistry()
        self._requests = Counter(
            "swarmlog_http_requests",
            "Requests that were answered.",
            ["method", "route", "status"],
            registry=registry,
        )
        self._seconds = Histogram(
            "swarmlog_http_response_seconds",
            "The time until a response begins.",
            ["method", "route"],
            buckets=_SECONDS,
            registry=registry,
        )
        self._sessions = Gauge(
            "swarmlog_sessions",
            "The swarm's sessions in the store that have an unfinished turn.",
            ["status"],
            registry=registry,
        )
        self._lag = Gauge(
            "swarmlog_subscription_lag",
            "Events that a subscription, the hooks or an adapter have yet to get or pass over.",
            ["subscription"],
            registry=registry,
        )
        self._held_up = Gauge(
            "swarmlog_subscription_held_up",
            "Sessions whose deliveries wait behind one that fails or hangs.",
            ["subscription"],
            registry=registry,
        )
        self.streams = Gauge("swarmlog_http_streams", "Open event streams.", registry=registry)

    def count(self, scope: Scope, status: int, seconds: float) -> None:
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
        route = getattr(scope.get("route"), "path", "other")
        self._requests.labels(method, route, status).inc()
        self._seconds.labels(method, route).observe(seconds)

    async def report(self, runtime: Runtime) -> bytes:
        for status in ("running", "waiting"):
            self._sessions.labels(status).set(len(await runtime.sessions(status=status)))
        found = await runtime.subscriptions()
        self._lag.clear()
        self._held_up.clear()
        for each in found:
            self._lag.labels(each.name).inc(each.lag)
            self._held_up.labels(each.name).inc(each.held_up_count)
        return generate_latest(self._registry)
