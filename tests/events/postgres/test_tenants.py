"""The tests of tenants that rest on the store, on this folder's `location`."""

import psycopg
import pytest

from swarmlog.events.stores.postgres.log import _BYTES_STAY
from tests.tenants.test_isolation import (  # noqa: F401
    agents,
    runtime,
    test_no_call_crosses_tenants,
    test_no_command_crosses_tenants,
    test_no_route_crosses_tenants,
)
from tests.tenants.test_shares import (  # noqa: F401
    test_a_clients_budget_is_each_tenants_own,
    test_a_flood_is_refused_and_the_others_go_on,
    test_a_tenants_budget_caps_all_its_clients_and_outlasts_their_erasure,
)
from tests.tenants.test_tenants import (  # noqa: F401
    places,
    test_a_copy_and_a_table_keep_the_tenants,
    test_a_tenant_of_which_only_usage_is_left_is_erased_too,
    test_a_tenants_feed_is_the_same_whichever_way_it_is_found,
    test_an_adapter_is_told_the_tenant,
    test_erasing_a_tenant_takes_all_of_it_down_to_the_bytes,
    test_one_tenants_failed_deliveries_hide_none_of_anothers,
    test_other_erasures_stay_within_their_tenant,
    test_the_runtimes_own_lists_cover_all_tenants,
)


@pytest.fixture
def stored_bytes(location):
    """The files of the store's tables, after the command that an erasure's warning gives."""

    def read():
        with psycopg.connect(location, autocommit=True) as db:
            db.execute(_BYTES_STAY.partition("run in psql: ")[2])
            db.execute("CHECKPOINT")
            files = db.execute(
                "SELECT pg_read_binary_file(pg_relation_filepath(oid)) FROM pg_class "
                "WHERE relnamespace IN ('swarmlog'::regnamespace, 'pg_toast'::regnamespace) "
                "AND pg_relation_filepath(oid) IS NOT NULL"
            )
            return b"".join(data for (data,) in files)

    return read
