"""Every graph, as its nodes and edges."""

from swarmlog.features.graphs import analysis, execution, planning, running
from swarmlog.features.graphs.graph import Edge, Graph, Node

_READING, _RUNNING = ("context_tokens",), ("run_timeout", "run_memory_mb")

PLANNING = Graph(
    "PlanGenerationGraph",
    {
        "analyze": Node(planning.analyze, reads_folder=True),
        "generate": Node(planning.generate),
        "validate": Node(planning.validate, ("validation",)),
    },
    (
        Edge("analyze", "generate"),
        Edge("generate", "validate"),
        Edge("validate", "generate", planning.may_generate_again),
    ),
    ("allow_exec", *_READING),
)

_OTHERS = (
    Graph("BasicChatGraph", {"model": Node(None, ("memory",))}),
    Graph(
        "ToolAgentGraph",
        {"model": Node(None, ("memory",)), "tools": Node(None, ("tools",))},
        (
            Edge("model", "tools", lambda walk: bool(walk.flow.state.turn.calls)),
            Edge("tools", "model"),
        ),
    ),
    Graph(
        "ContextAnalysisAgent",
        {
            "list_files": Node(analysis.list_files, reads_folder=True),
            "read_imports": Node(analysis.read_imports, reads_folder=True),
            "rank": Node(analysis.rank, ("context",), reads_folder=True),
            "summarize": Node(analysis.summarize, ("memory",)),
        },
        (
            Edge("list_files", "read_imports"),
            Edge("read_imports", "rank"),
            Edge("rank", "summarize"),
        ),
        ("allow_exec", *_READING),
    ),
    Graph(
        "AutoDebugGraph",
        {
            "analyze": Node(planning.analyze, reads_folder=True),
            "fix": Node(planning.fix),
            "validate": Node(planning.validate_fix, ("validation",)),
            "finalize": Node(planning.finalize),
        },
        (
            Edge("analyze", "fix"),
            Edge("fix", "validate"),
            Edge("validate", "fix", planning.may_fix_again),
            Edge("validate", "finalize"),
        ),
        ("allow_exec", "check", *_READING, *_RUNNING),
        tools=running.check_tools,
    ),
    Graph(
        "CodeExecutionGraph",
        {
            "write": Node(execution.write),
            "execute": Node(execution.execute),
            "answer": Node(execution.answer, ("memory",)),
        },
        (
            Edge("write", "execute", execution.has_code),
            Edge("write", "answer"),
            Edge("execute", "write", execution.may_write_again),
            Edge("execute", "answer"),
        ),
        ("allow_exec", *_RUNNING),
        tools=running.code_tools,
        runs_code=True,
    ),
)

GRAPHS = {graph.name: graph for graph in (PLANNING, *_OTHERS)}
