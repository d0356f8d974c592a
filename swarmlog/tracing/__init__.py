"""OpenTelemetry traces of turns.

`spans.py` derives spans from a commit's events. `traces.py` is what the runtime calls, and does
nothing while tracing is off. Only `sdk.py` imports OpenTelemetry.
"""
