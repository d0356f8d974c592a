"""Projections that are stored with a checkpoint: users' own, usage, forged tools and the search.

A reader folds only the events that follow the checkpoint, and `feed` reads them as users get them.
Nothing here runs in a turn. This folder imports the log, the pure folds and the definitions, and
no actor.
"""
