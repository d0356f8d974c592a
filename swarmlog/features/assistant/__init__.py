"""The assistant: its preset, and the tools and capabilities that it is made of.

    presets                    `Agent.assistant`
    mcp_server, mcp_client     the tools of MCP servers
    cli, external              programs as tools, and what they share with MCP servers
    skills, persona            sections of the system prompt; `prompting` has what they share
    documents                  `export_document`

Each tool and capability also works in the `tools` of any agent. They may import `tools`, `files`
and what lies below, and import the `mcp` SDK only once a server is needed.
"""
