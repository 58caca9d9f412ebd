import html
import json
import os
import re
import shutil
import subprocess

import pytest

import tilesat
from tests.support.command import COMMAND, ENVIRONMENT, ROOT, cli, matmul

LOOP, HEAT, RULE = (ROOT / "examples" / name for name in ("loop.mlir", "heat.mlir", "min_max.egg"))
MARKUP = "<script>document.title='run'</script> <b id=\"injected\">&amp;"

# Opens each page at the width of a phone and of a laptop, and notes what a reader would get.
HARNESS = """<body><pre id="seen"></pre><script>
const seen = {};
for (const name of ["cpu.html", "wse.html"]) for (const width of [380, 1200]) {
  const frame = Object.assign(document.createElement("iframe"), {src: name, width, height: 800});
  frame.onload = () => {
    const page = frame.contentDocument, all = (query) => [...page.querySelectorAll(query)];
    const box = (element) => element.getBoundingClientRect();
    const inside = (a, b) => a.left >= b.left - 1 && a.right <= b.right + 1
                          && a.top >= b.top - 1 && a.bottom <= b.bottom + 1;
    seen[`${name} ${width}`] = {
      sections: all("h2").map((heading) => heading.textContent),
      pictures: all("svg").filter((svg) => box(svg).height > 20).map((svg) => svg.ariaLabel),
      clipped: all("svg text").filter((text) => text.textContent
        && !inside(box(text), box(text.ownerSVGElement))).map((text) => text.textContent),
      scrollsSideways: page.documentElement.scrollWidth > page.documentElement.clientWidth,
      hiddenCode: all(".listing").filter((pane) => pane.scrollWidth > pane.clientWidth
        || pane.scrollHeight > pane.clientHeight).length,
      firstLine: getComputedStyle(page.querySelector("#line-1"), "::before").content,
      deadLinks: all("a").filter((link) => !page.querySelector(link.hash)).length,
      foreign: all("script, link, img, #injected").length,
      text: page.body.textContent,
    };
    document.getElementById("seen").textContent = JSON.stringify(seen);
  };
  document.body.append(frame);
}
</script>"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.mlir").write_text(matmul())
    return tmp_path


def program(name):
    return shutil.which(name) or pytest.skip(f"needs {name} on PATH")


def test_a_nest_is_explained_by_rule_and_by_cache_level():
    done = cli("explain", "a.mlir", "--fast-math", "--noalias")
    assert (done.status, done.err) == (0, "")
    for part in ("a.mlir:2", "rules: ", "tile-for-registers", "L1", "Runners-up", "(chosen)"):
        assert part in done.out
    assert re.search(r"made the\s+most\s+nodes\s+is\s+[\w-]+\.", done.out)


def test_a_users_rule_is_credited_and_a_blocked_promotion_has_its_reason():
    facts = json.loads(cli("explain", LOOP, "--rules", RULE, "--json").out)
    assert "min-plus-max" in {
        rule for change in facts["changes"] for rule in change.get("rules", ())
    }
    assert any("noalias" in blocked["what"] for blocked in facts["blocked"])
    assert facts["after"] == tilesat.optimize(LOOP, rules=[RULE]).mlir


def test_the_landscape_holds_the_least_cost_under_each_pair_of_pins():
    facts = json.loads(cli("explain", "a.mlir", "--json").out)
    landscape, space = facts["landscapes"][0], tilesat.explore(matmul())
    across, down = landscape["across"], landscape["down"]
    pins = {down["knob"]: down["choices"][0], across["knob"]: across["choices"][-1]}
    assert landscape["costs"][0][-1] == space.best(pins).cost
    assert min(cost for row in landscape["costs"] for cost in row if cost) == space.best().cost


def test_the_page_in_a_browser(folder):
    browser = program("chromium")
    (folder / "<i>.mlir").write_text(
        matmul().replace(") {", f") attributes {{a = {json.dumps(MARKUP)}}} {{")
    )
    results = iter([lambda: 2e-3, lambda: getattr(0, MARKUP), lambda: 1e-3])
    space = tilesat.explore(folder / "<i>.mlir")
    tilesat.tune(space, lambda _: next(results)(), 3, "run.jsonl", check=False, lock=False)
    assert cli("explain", "<i>.mlir", "--log", "run.jsonl", "-o", "cpu.html") == (0, "", "")
    assert cli("explain", HEAT, "--target", "wse3", "-o", "wse.html") == (0, "", "")
    (folder / "harness.html").write_text(HARNESS)
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--allow-file-access-from-files",
        "--dump-dom",
    ]
    flags += [f"--user-data-dir={folder / 'profile'}", *["--no-sandbox"] * (os.geteuid() == 0)]
    dom = subprocess.check_output(
        [browser, *flags, (folder / "harness.html").as_uri()], timeout=300
    )
    seen = json.loads(html.unescape(re.search(r'id="seen">(.*?)</pre>', dom.decode(), re.S)[1]))

    assert len(seen) == 4
    for page in seen.values():
        assert (page["clipped"], page["scrollsSideways"]) == ([], False)
        assert (page["deadLinks"], page["foreign"], page["hiddenCode"]) == (0, 0, 0)
        assert page["firstLine"] == '"1"'
        assert {"What changed", "Before and after", "Cost landscape", "Growth"} <= {
            *page["sections"]
        }
    cpu, wse = seen["cpu.html 1200"], seen["wse.html 1200"]
    assert {"Progress", "Measured against predicted", "The nests e-graph"} <= {*cpu["pictures"]}
    assert "Picture of the nests e-graph" in cpu["pictures"]
    assert "Measured: 1 ms. Predicted:" in cpu["text"]
    assert "<i>.mlir" in cpu["text"]
    assert cpu["text"].count("<script>document.title=") == 3  # before, after, and the failed trial
    assert "Task graph" in wse["pictures"]


@pytest.mark.parametrize("words", [["a.mlir"], [LOOP], [HEAT, "--target", "wse3"]], ids=str)
def test_an_extractor_can_choose_from_the_exported_graph(words):
    egraph = json.loads(cli("opt", *words, "--emit", "egraph").out)
    nodes = egraph["nodes"]
    assert all(node["cost"] >= 0 and node["op"] for node in nodes.values())
    assert egraph["class_data"].keys() == {node["eclass"] for node in nodes.values()}
    built, grew = set(), True
    while grew:
        ready = [
            n for n in nodes.values() if all(nodes[c]["eclass"] in built for c in n["children"])
        ]
        grew, built = len({n["eclass"] for n in ready}) > len(built), {n["eclass"] for n in ready}
    assert egraph["root_eclasses"]
    assert set(egraph["root_eclasses"]) <= built


def test_the_exported_costs_are_those_that_the_program_is_priced_by():
    egraph = json.loads(cli("opt", LOOP, "--emit", "egraph").out)
    nodes, needs = egraph["nodes"], {}  # for each class, the nodes of the cheapest way to it

    def cost(names):
        return sum(nodes[name]["cost"] for name in names)

    for _ in nodes:
        for name, node in nodes.items():
            children = [needs.get(nodes[child]["eclass"]) for child in node["children"]]
            if None not in children:
                way = {name}.union(*children)
                needs[node["eclass"]] = min(needs.get(node["eclass"], way), way, key=cost)
    total = cost(set().union(*(needs[root] for root in egraph["root_eclasses"])))
    assert total == pytest.approx(tilesat.optimize(LOOP).cost, rel=0.1)


def test_the_export_is_the_same_in_another_process():
    words = ["opt", str(LOOP), "--emit", "egraph"]
    other = subprocess.check_output([*COMMAND, *words], env=ENVIRONMENT | {"PYTHONHASHSEED": "9"})
    assert other.decode() == cli(*words).out


def test_graphviz_reads_the_dot_as_the_same_graph():
    egraph = json.loads(cli("opt", LOOP, "--emit", "egraph", "--graph", "program").out)
    assert cli("opt", LOOP, "--emit", "egraph", "--graph", "program", "-o", "g.dot").status == 0
    read = json.loads(subprocess.check_output([program("dot"), "-Tdot_json", "g.dot"]))
    labels = {each["name"]: each["label"] for each in read["objects"] if "nodes" not in each}
    assert labels == {name: node["op"] for name, node in egraph["nodes"].items()}
    assert len(read["edges"]) == sum(len(node["children"]) for node in egraph["nodes"].values())
