"""Agents that forge their own tools, and improve themselves within bounds.

    config, ability, refusals                    what is allowed, and how it joins the loop
    request, gates, schemas, testing, judging    from a request to a tool
    inventory, promotion, composing              the two tiers, and tools made of tools
    redaction, quotations, vault                 source that is not persisted
    improvement, personality, evaluation         how an agent changes itself

It may import `tools`, `definitions` and what lies below.
"""
