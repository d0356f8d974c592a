"""The actors of sessions and agents, and the runtimes that host them.

Imports go one way: hosts → session → turn → agent → state → remote, requests → aggregate, feed.
Below those come providers, tools and definitions. Nothing here imports a feature.
"""
