"""Delivering stored events to users' code, at least once and in the order of each stream.

`consumer` works off the deliveries that the store holds for one receiver. `subscriptions` makes
them by following the feed from a checkpoint, and `hook_consumers` makes them in the commit of their
events. This folder imports no other of `actors/`.
"""
