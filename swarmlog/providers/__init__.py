"""Calling models and embedders.

    messages, responses, chat          one API protocol each: write a request, read a reply
    protocol, formatting, failures     what the protocols share
    anthropic_client, openai_client    the only importers of the SDKs, loaded on first use
    http_model, connections            a model behind an endpoint, and the pool of clients
    scripted, custom                   models that need no network, and users' own
    retries, thinking                  what every reply passes through
    embedders                          text to vectors

The folder may import `definitions` and what lies below.
"""
