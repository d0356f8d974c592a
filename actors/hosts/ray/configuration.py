"""A runtime's latest configuration, kept by the cluster so that it outlives any actor."""

from ray import cloudpickle
from ray.experimental import internal_kv

from swarmlog.actors.hosts.ray.directory import NAMESPACE
from swarmlog.definitions.configuration import Configuration
from swarmlog.events.errors import ConfigurationError, describe


def publish(runtime: str, configuration: Configuration) -> None:
    try:
        data = cloudpickle.dumps(configuration)
    except Exception as error:
        raise ConfigurationError(
            f"A hook cannot be sent to Ray's actors: {describe(error)}"
        ) from error
    internal_kv._internal_kv_put(runtime, data, namespace=NAMESPACE)


def published(runtime: str) -> Configuration | None:
    data = internal_kv._internal_kv_get(runtime, namespace=NAMESPACE)
    try:
        configuration: Configuration | None = cloudpickle.loads(data) if data else None
    except (Exception, SystemExit) as error:  # An exit would leave the actor hanging.
        raise ConfigurationError(f"An actor could not load a hook: {describe(error)}") from error
    return configuration


def withdraw(runtime: str) -> None:
    internal_kv._internal_kv_del(runtime, namespace=NAMESPACE)
