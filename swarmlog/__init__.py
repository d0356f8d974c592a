"""A runtime for LLM agents that loses nothing.

The names in `__init__.pyi`, and those of `swarmlog.events`, `testing`, `evaluation` and `server`,
are the public API. Of their attributes, only those that the manual names are.
The modules of this folder implement that API. They import the kernel, which never imports them.
"""

from lazy_loader import attach_stub

from swarmlog.platforms import refusal as _refusal

__version__ = "0.2.0"

if _refusal():
    raise ImportError(_refusal())

# A name is imported on first use, so that a command loads only what it needs.
__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
