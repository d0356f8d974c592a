"""An agent's actor: its model client, its resources and its running tool calls."""
