"""Imports run one way."""

import ast
from pathlib import Path

import networkx as nx

PACKAGE = Path(__file__).parents[1] / "tilesat"
LAYERS = [
    "version", "errors", "text", "progress", "stored", "options", "spelling", "ir", "worker",
    "analysis", "rules", "smt",
    "targets", "egraph", "extract", "records", "lowering", "native", "proofs", "csl", "api",
    "tuning", "calibration", "explain",
    "xdsl_plugin", "torch_backend", "cli", "__init__", "__main__",
]  # fmt: skip


def imports():
    """(importing module, imported name) for every import of the package, lazy ones too."""
    for path in PACKAGE.rglob("*.py"):
        module = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((module, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((module, f"{node.module}.{alias.name}") for alias in node.names)


def test_a_layer_imports_only_those_below():
    upward = [
        (module, name)
        for module, name in imports()
        if name.startswith("tilesat.")
        and LAYERS.index(name.split(".")[1]) > LAYERS.index(module.split(".")[1])
    ]
    assert upward == []


def test_no_import_cycle():
    edges = list(imports())
    modules = {module for module, _ in edges}
    graph = nx.DiGraph(
        (module, name if name in modules else name.rpartition(".")[0]) for module, name in edges
    )
    assert next(nx.simple_cycles(graph), None) is None


def test_only_egraph_imports_egglog():
    users = {module.split(".")[1] for module, name in imports() if name.startswith("egglog")}
    assert users == {"egraph"}
