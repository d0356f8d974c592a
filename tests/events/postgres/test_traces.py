"""What an erasure removes from other streams, on this folder's `location`."""
