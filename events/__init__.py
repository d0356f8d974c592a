"""What is stored, and where. This is the bottom layer: it imports nothing else from swarmlog.

`types` and `values` define the events, `codec` encodes them, and `references` lists their blobs.
`log` is the interface of a log, which `stores` implements. Every layer also uses `errors`, `plain`
(conversion to plain data) and `ambient` (the clock and random numbers).

The names in `__init__.pyi` are public: `Event`, and the class of each type of event.
"""

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
