"""How ids and the names of streams keep tenants apart.

Inside the kernel, the id of a tenant's session or client is a `Qualified`. It reads as the text
that the user gave, but equals only the same text in the same tenant. So every cache and directory
that is keyed by ids keeps tenants apart, and `events/log.py` gives each tenant streams of its own.
An id with no tenant is a plain `str`, and its streams have the names that they always had.

Events, and all that users get, hold plain text with the tenant beside it. `str(id)` gives that
text. So does any operation on text, which is why an id that is derived from another one must be
made with `beside`.
"""

from typing import Any, Self, TypeVar

Text = TypeVar("Text", str, str | None)

TENANTS = "tenant/"
"""The names of tenants' streams begin so. No other stream's name does, in any format."""
EVERY_TENANT = ""
"""The tenant of a client that a list seeks everywhere. No tenant has this id."""


class Qualified(str):
    """An id, or the name of a state or an agent, within a tenant."""

    __slots__ = ("tenant",)
    tenant: str

    def __new__(cls, text: str, tenant: str) -> Self:
        id = super().__new__(cls, plain_text(text))
        id.tenant = plain_text(tenant)
        return id

    def __eq__(self, other: object) -> bool:
        return type(other) is Qualified and self.tenant == other.tenant and str.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((self.tenant, str.__hash__(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Qualified, (str(self), self.tenant)


def plain_text(text: str) -> str:
    """The characters alone. `str()` would give the name of an enum's member, and not its value."""
    return str.__str__(text)


def qualified(id: Text, tenant: str | None) -> Text:
    """The id within that tenant. With no tenant, it is given back as it is."""
    return id if id is None or tenant is None else Qualified(id, tenant)


def tenant_of(id: object) -> str | None:
    return id.tenant if type(id) is Qualified else None


def beside(known: str, id: Text) -> Text:
    """The id within the tenant of another one."""
    return qualified(id, tenant_of(known))


def unqualified(id: Any) -> Any:
    """The text of a qualified id. Any other value is given back as it is."""
    return str(id) if type(id) is Qualified else id


def sought(client: str | None, tenant: str | None) -> str | None:
    """The client that a list is asked for: that tenant's or, with none, any that has the id."""
    return qualified(client, tenant or EVERY_TENANT)


def is_sought(client: str | None, found: str | None) -> bool:
    """Whether a list that is asked for `client` takes the one that was found."""
    if tenant_of(client) == EVERY_TENANT:
        return found is not None and str(client) == str(found)
    return client is None or client == found


def tenant_prefix(tenant: str | None) -> str:
    """How the names of the tenant's streams begin. The length says where its id ends."""
    return "" if tenant is None else f"{TENANTS}{len(tenant)}:{plain_text(tenant)}/"


def split_tenant(stream: str) -> tuple[str | None, str]:
    """A stream's tenant, and the name that it would have with none."""
    if not stream.startswith(TENANTS):
        return None, stream
    length, _, rest = stream.removeprefix(TENANTS).partition(":")
    if not length.isdecimal():  # The name is damaged, or a user has typed it.
        return None, stream
    return rest[: int(length)], rest[int(length) + 1 :]


def tenant_of_stream(stream: str) -> str | None:
    return split_tenant(stream)[0]
