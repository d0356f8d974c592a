"""The assistant: its preset, and the tools and abilities that it is made of.

    presets                                        `Agent.assistant`
    mcp_server, mcp_client, mcp_link, selection    MCP servers
    cli, programs, outside                         programs as tools
    skills, skill_files, matching, reports         skills
    persona, prompting, documents                  the persona, prompt sections, `export_document`

Each tool and ability also works in the `tools` of any agent. They may import `tools`, `files` and
what lies below, and import the `mcp` SDK only once a server is needed.
"""
