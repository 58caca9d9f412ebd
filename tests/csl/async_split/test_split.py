from io import StringIO
from pathlib import Path

import networkx as nx
import pytest
from xdsl.backend.csl.print_csl import print_to_csl
from xdsl.context import Context
from xdsl.transforms import get_all_passes

from tests.support.async_programs import BUFFER, apply, call, function, random_program, wrapper
from tests.support.async_trace import trace
from tests.support.run_main import header
from tilesat import InputError
from tilesat.csl.async_split import split_async, task_graph
from tilesat.ir.printing import to_text
from tilesat.ir.reading import read
from tilesat.ir.verifying import verify

CASES = sorted((Path(__file__).parents[2] / "cases" / "async").glob("*.mlir"))
END = 'printf.print_format "end"'


def loop(*lines, trips="%k3"):
    return "\n".join([f"scf.for %i = %k0 to {trips} step %k1 : i32 {{", *lines, "}"])


def show(value):
    return f'printf.print_format "{{}}", {value} : i32'


def split(text, task_ids=(8,)):
    """The split module, printed and read again."""
    module = read(text)
    split_async(module, task_ids)
    return read(to_text(module))


def checked(functions, launches=("main",)):
    """The split module, once it is seen to print what the program means."""
    module = split(wrapper(functions))
    assert trace(module, launches) == trace(read(wrapper(functions)), launches, asynchronous=False)
    return module


def count(module, name):
    return sum(op.name == name for op in module.walk())


def task_ids(module):
    return [i for _, i in task_graph(module).nodes(data="task_id") if i is not None]


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_a_case_prints_its_trace(path):
    text = path.read_text()
    launches = ["main"] * int(header(text, "LAUNCHES") or 1)
    assert trace(split(text), launches) == header(text, "TRACE")


@pytest.mark.parametrize("seed", range(30))
def test_a_random_program_keeps_its_trace(seed):
    module, launches = read(random_program(seed)), ("main", "side", "main")
    expected = trace(module, launches, asynchronous=False)
    ids = [(8,), (9, 12), ()][seed % 3]
    split_async(module, ids)
    verify(module)
    assert trace(module, launches) == expected
    assert set(task_ids(module)) <= set(ids or range(8, 16))
    calls = [(a, b) for a, b, kind in task_graph(module).edges(keys=True) if kind == "call"]
    assert nx.is_directed_acyclic_graph(nx.DiGraph(calls))
    size = len(list(module.walk()))
    split_async(module, ids)
    assert len(list(module.walk())) == size, "a second split changes nothing"


def test_the_stack_stays_flat_when_no_exchange_runs():
    never = "%no = arith.constant false\n" + f"scf.if %no {{ {apply()} }}\n" * 30
    many = "%many = arith.constant 20 : i32"
    main = function("main", many, loop(call("maybe"), call("maybe"), trips="%many"), END)
    assert trace(checked(function("maybe", never) + main)) == "end"


def test_cheap_values_are_recomputed_and_others_kept():
    module = checked(
        function(
            "main",
            "%seven = arith.constant 7 : i32",
            "%cheap = arith.addi %seven, %k1 : i32",
            "%dear = arith.remsi %seven, %k3 : i32",
            apply(),
            show("%cheap"),
            show("%dear"),
        )
    )
    assert count(module, "csl.variable") == 2  # %g, and one for %dear


@pytest.mark.parametrize(
    ("declaration", "start"),
    [
        ("memref.alloca() : memref<2xi32>", "memref.store %k3, %m[%z] : memref<2xi32>"),
        ("memref.alloc() : memref<2xi32>", "memref.store %k3, %m[%z] : memref<2xi32>"),
        ('"csl.zeros"() : () -> memref<2xi32>', ""),
        ('"csl.constants"(%k1, %i) : (i32, i32) -> memref<2xi32>', ""),
    ],
)
def test_a_local_buffer_outlasts_the_exchange_and_starts_afresh(declaration, start):
    body = loop(
        f"%m = {declaration}",
        start,
        '%view = "memref.cast"(%m) : (memref<2xi32>) -> memref<?xi32>',
        apply(),
        "%old = memref.load %view[%z] : memref<?xi32>",
        "memref.store %k1, %view[%z] : memref<?xi32>",
        show("%old"),
        "memref.dealloc %m : memref<2xi32>" if "alloc(" in declaration else "",
    )
    module = checked(function("main", "%z = arith.constant 0 : index", body))
    assert count(module, "csl.variable") == 2  # %g and the counter


@pytest.mark.parametrize(
    ("declaration", "inside", "after"),
    [
        ("memref.alloc() :", apply(), ""),
        ("memref.alloc() :", "", apply()),
        ('"csl.zeros"() : () ->', apply(), ""),
    ],
)
def test_a_buffer_that_the_next_trip_reads_is_refused(declaration, inside, after):
    main = function(
        "main",
        "%first = memref.alloc() : memref<2xi32>",
        "scf.for %i = %k0 to %k3 step %k1 iter_args(%old = %first) -> (memref<2xi32>) : i32 {",
        f"%new = {declaration} memref<2xi32>",
        inside,
        "scf.yield %new : memref<2xi32>\n}",
        after,
    )
    with pytest.raises(InputError, match="carries this buffer into its next trip"):
        checked(main)


def test_a_local_variable_starts_afresh():
    main = function(
        "main",
        "%local = csl.variable(5 : i32) : !csl.var<i32>",
        apply(),
        "%old = csl.load_var(%local : !csl.var<i32>) : i32",
        "csl.store_var %local : !csl.var<i32> = %k0 : i32",
        show("%old"),
    )
    assert trace(checked(main), ["main"] * 2) == "A 5 A 5"


def test_a_continuation_that_waits_itself():
    first = apply(f"{call('inner')}\n{show('%extra')}", extra="%k3")
    module = checked(function("inner", apply()) + function("main", first, END))
    assert trace(module) == "A 3 end"


def test_an_exchange_in_a_task_and_names_that_are_taken():
    task = f"""csl.task @step0() attributes {{kind = #csl<task_kind local>, id = 8 : ui5}} {{
        {apply()} {loop(apply())} {END}
        csl.return
    }}"""
    text = wrapper(task + function("for_cond0") + function("main", "csl.activate local, 8 : ui5"))
    module = split(text, (8, 9))
    assert (trace(module), task_ids(module)) == ("A A A A end", [8, 9])
    with pytest.raises(InputError, match="already uses every task ID given"):
        split(text, (8,))


def test_each_loop_has_its_own_task_while_the_ids_last():
    text = wrapper(function("main", *[loop(apply())] * 3))
    assert task_ids(split(text, ())) == [8, 9, 10]
    assert task_ids(split(text, (12, 9))) == [12, 9]


def test_code_that_does_not_wait_is_left_alone():
    module = checked(function("main", apply(), loop(show("%i"))))
    assert (count(module, "scf.for"), task_ids(module)) == (1, [])


def test_the_task_graph():
    graph = task_graph(split(wrapper(function("main", loop(apply()), END))))
    assert list(graph.edges(data="kind")) == [
        ("main", "for_cond0", "activate"),
        ("for_cond0", "for_body0", "call"),
        ("for_cond0", "for_post0", "call"),
        ("for_body0", "for_inc0", "exchange"),
        ("for_inc0", "for_cond0", "activate"),
    ]
    assert graph.nodes["for_cond0"] == {"kind": "task", "task_id": 8, "exchanges": 0}
    assert graph.nodes["for_body0"] == {"kind": "function", "task_id": None, "exchanges": 1}


@pytest.mark.parametrize(
    ("target", "task_id", "message"),
    [
        ("wse3", 7, "task ID 7 is out of range: local tasks on wse3 have 8 to 30"),
        ("wse2", 31, "task ID 31 is out of range"),
        ("wse2", -1, "task ID -1 is out of range"),
        ("wse3", 27, "task ID 27 is reserved"),
        ("wse2", 22, "task ID 22 is reserved"),
        ("wse2", 29, "task ID 29 is reserved"),
    ],
)
def test_a_bad_task_id_is_refused_even_if_unused(target, task_id, message):
    with pytest.raises(InputError, match=message):
        split(wrapper(function("main"), target), (8, task_id))


def test_wse2_has_low_task_ids():
    assert task_ids(split(wrapper(function("main", loop(apply())), "wse2"), (1,))) == [1]


REFUSED = {
    r"<input>:\d+.*csl.call: recursion through an exchange \(@\w+ -> @\w+ -> @\w+\)": (
        function("f", apply(), call("main")) + function("main", call("f"))
    ),
    "scf.execute_region: has an exchange inside": function(
        "main", f"scf.execute_region {{ {apply()} scf.yield }}", END
    ),
    "starts an exchange while another is in flight": (
        function("f", apply()) + function("main", apply(receive=call("f")))
    ),
    "cannot be given a result": (
        f"csl.func @main() -> i32 {{ {apply()} csl.return %k0 : i32 }}"
        '"csl.export"() <{var_name = @main, type = () -> i32}> : () -> ()'
    ),
    "outside any csl.func": apply() + function("main"),
    "its size is not static": function(
        "main",
        "%n = arith.constant 2 : index",
        "%m = memref.alloca(%n) : memref<?xi32>",
        apply(),
        "memref.store %k0, %m[%n] : memref<?xi32>",
    ),
    "a PE has no heap; fix its size": function(
        "main", "%n = arith.constant 2 : index", "%m = memref.alloc(%n) : memref<?xi32>", apply()
    ),
    "outlives its function": function("main", apply())
    + """csl.func @fresh() -> memref<2xi32> {
      %m = memref.alloc() : memref<2xi32>
      csl.return %m : memref<2xi32>
    }""",
    "no variable can hold one": function(
        "main",
        '%s = "test.op"() : () -> !csl.comptime_struct',
        apply(),
        '"test.op"(%s) : (!csl.comptime_struct) -> ()',
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_refusal_leaves_the_module_as_it_was(message):
    module = read(wrapper(function("main", loop(apply()))) + wrapper(REFUSED[message]))
    before = to_text(module)
    with pytest.raises(InputError, match=message):
        split_async(module, (8,))
    assert to_text(module) == before


LATER_PASSES = (
    "lower-csl-stencil", "csl-wrapper-hoist-buffers", "canonicalize", "memref-to-dsd", "cse",
    "lower-csl-wrapper", "cse", "canonicalize",
)  # fmt: skip


def test_the_rest_of_xdsls_pipeline_prints_csl():
    library = (
        '%comms = "csl_wrapper.import"() <{module = "stencil_comms.csl", fields = []}>'
        " : () -> !csl.imported_module\n"
    )
    main = function(
        "main",
        "%n = csl.load_var(%g : !csl.var<i32>) : i32",
        f"%r:2 = scf.for %t = %k0 to %n step %k1 iter_args(%p = %a, %q = %b)"
        f" -> ({BUFFER}, {BUFFER}) : i32 {{",
        "%odd = arith.cmpi eq, %t, %k1 : i32",
        f"scf.if %odd {{ {call('twice')} }} else {{ {apply('', '%p', '%t')} }}",
        call("twice"),
        f"scf.yield %q, %p : {BUFFER}, {BUFFER}\n}}",
        apply("", "%r#0"),
    )
    module = split(wrapper(library + function("twice", loop(apply(""))) + main))
    for name in LATER_PASSES:
        get_all_passes()[name]()().apply(Context(), module)
        module.verify()
    print_to_csl(module, printed := StringIO())
    assert "unknown" not in printed.getvalue()
    assert printed.getvalue().count(".communicate(") == 3
    assert printed.getvalue().count("@bind_local_task(") == 1
