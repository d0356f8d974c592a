"""The deterministic simulator, which `docs/testing.md` describes.

Only `internals.py` and `bugs.py` import names that are not public.
"""
