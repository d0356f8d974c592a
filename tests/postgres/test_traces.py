"""What an erasure removes from other streams, on this folder's `location`."""

from tests.custody.test_traces import (  # noqa: F401
    test_a_note_that_is_made_during_the_erasure_goes_too,
    test_a_promoted_tool_stays_without_its_test_cases,
    test_a_sessions_notes_go_with_it_in_every_runtime,
)
