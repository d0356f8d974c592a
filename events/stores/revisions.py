"""The formats and revisions of a store's tables, and what their migrations share."""

from swarmlog.events.errors import StoreError

FORMAT = 2
REVISION = 8
"""How many steps of `MIGRATIONS` today's stores have had. Format 1 is the first step.

To change the tables, add a step to each store's list and count it here. A store of an earlier
revision then gets only the steps that it lacks, whether or not `FORMAT` changes.
"""
HAS_POSITIONS = 3
"""The first revision with the table `positions`."""
HAS_CONSUMERS = 5
"""The first revision with the tables `checkpoints` and `deliveries`."""
HAS_WAITS = 6
"""The first revision whose streams list their waits."""
HAS_TENANTS = 8
"""The first revision whose streams and usage have the column `tenant`."""
BY_CHANGE = "CREATE INDEX streams_by_change ON streams (updated, id) WHERE swarm IS NOT NULL"
"""The step of the migration that lets a list of the latest sessions read only those."""
EXIT_SECONDS = 3.0
"""How long a migration waits for older runtimes, whose actors outlive a kill by a moment."""


def tenants_migration(binary: str, indexed: str) -> str:
    """A stream's `tenant` only repeats the start of its name, so that an index can find it.

    Args:
        binary: The dialect's type for bytes.
        indexed: The expression under which a name is indexed, with `{}` for the name.
    """
    tenant, client = indexed.format("tenant"), indexed.format("client")
    return f"""
ALTER TABLE streams ADD COLUMN tenant {binary};
CREATE INDEX streams_by_tenant ON streams ({tenant}, {client}) WHERE tenant IS NOT NULL;
ALTER TABLE usage_kinds ADD COLUMN tenant {binary};
CREATE INDEX usage_kinds_by_tenant ON usage_kinds ({tenant}) WHERE tenant IS NOT NULL;
CREATE INDEX usage_totals_by_kind ON usage_totals (kind, erased)
"""


def marks_a_fork(literal: str) -> str:
    """A test that an event of format 1 is `forked` or `fork-inherited`, by its first bytes.

    Args:
        literal: How the dialect writes bytes, with `{}` for their hex digits.
    """
    starts = (b"\xa4type\xa6forked", b"\xa4type\xaefork-i")
    literals = ", ".join(literal.format(start.hex()) for start in starts)
    # The length is known without reading the value, and these events hold at most one id.
    return f"length(data) < 8192 AND substr(data, 2, 12) IN ({literals})"


def check_format(title: str, version: int, revision: int = 0) -> None:
    if version > FORMAT:
        raise StoreError(
            f"{title} has format {version}, which is newer than this release reads ({FORMAT}). "
            "Upgrade swarmlog."
        )
    if revision > REVISION:
        raise StoreError(
            f"{title} has revision {revision} of format {version}, which is newer than this "
            f"release reads ({REVISION}). Upgrade swarmlog."
        )


def still_in_use(title: str) -> StoreError:
    return StoreError(
        f"The store {title} must be migrated to this release's format, but a runtime of an older "
        "release has it open. Stop every older runtime that uses it, such as an app, "
        "`agents serve` or `agents chat`, and try again."
    )
