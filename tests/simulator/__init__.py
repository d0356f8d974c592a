"""The deterministic simulator, which `docs/contributing/testing.md` describes.

Only `internals.py` and `bugs.py` import names that are not public.
"""
