"""The scf dialect."""

from xdsl.dialects.builtin import ArrayAttr, i1
from xdsl.parser import Parser
from xdsl.printer import Printer

from tilesat.ir.forall import ForallOp, InParallelOp
from tilesat.ir.mixed import array, join
from tilesat.ir.ops import regions
from tilesat.ir.ops.checks import branches_yield_results, check_body, check_types, holes_filled
from tilesat.ir.ops.definition import AT_MOST_ONE_BLOCK, ONE_BLOCK, SOME_BLOCKS, Definition
from tilesat.ir.ops.fields import Draft, Fields, require
from tilesat.ir.ops.form import Piece, mixed_list, print_mixed, read_operands
from tilesat.ir.ops.properties import I64_ARRAY, UNIT, Property, optional, read_integer
from tilesat.ir.ops.types import ANY, INDEX, INTEGER, TENSOR, instance, same
from tilesat.ir.shapes import static
from tilesat.ir.syntax.lexer import peek

_YIELD = regions.terminator(
    "scf.yield", "scf.for", "scf.if", "scf.while", "scf.execute_region", "scf.index_switch"
)


def _read_for(parser: Parser, draft: Draft) -> None:
    variable = parser.parse_argument(expect_type=False)
    for word, field in (("=", "lowerBound"), ("to", "upperBound"), ("step", "step")):
        parser.parse_characters(word)
        draft.operands[field] = [parser.parse_unresolved_operand()]
    carried = regions.read_carried(parser, draft, "iter_args", "initArgs")
    type = parser.parse_type() if parser.parse_optional_punctuation(":") else INDEX
    draft.types["lowerBound"] = [type]
    draft.regions.append(regions.read_body(parser, [variable.resolve(type), *carried], _YIELD))


def _print_for(printer: Printer, op: Fields) -> None:
    printer.print_ssa_value(op.block().args[0])
    for word, field in ((" = ", "lowerBound"), (" to ", "upperBound"), (" step ", "step")):
        printer.print_string(word)
        printer.print_ssa_value(op[field][0])
    regions.print_carried(printer, op, "iter_args", "initArgs")
    if op.type("step") != INDEX:
        printer.print_string(f" : {op.type('step')}")
    regions.print_body(printer, op.op.regions[0])


def _check_for(op: Fields) -> None:
    check_body(op.block(), [op.type("step"), *op.types("results")], op.types("results"))


def _read_while(parser: Parser, draft: Draft) -> None:
    arguments: list[Parser.UnresolvedArgument] = []
    if peek(parser).text == "(":
        arguments, draft.operands["inits"] = regions.read_assignments(parser)
    parser.parse_punctuation(":")
    signature = parser.parse_function_type()
    draft.types |= {"inits": signature.inputs.data, "results": signature.outputs.data}
    draft.regions.append(parser.parse_region(regions.typed(arguments, signature.inputs.data)))


def _print_while(printer: Printer, op: Fields) -> None:
    regions.print_assignments(printer, op.block().args, op["inits"])
    printer.print_string(" : ")
    printer.print_operation_type(op.op)
    printer.print_string(" ")
    printer.print_region(op.op.regions[0], print_entry_block_args=False)


def _check_while(op: Fields) -> None:
    ends = [region.block.last_op for region in op.op.regions]
    names = [end and end.name for end in ends]
    require(names == ["scf.condition", "scf.yield"], "must end with scf.condition and scf.yield")
    check_body(op.block(0), op.types("inits"), [i1, *op.types("results")])
    check_body(op.block(1), op.types("results"), op.types("inits"))


def _check_execute_region(op: Fields) -> None:
    blocks = op.op.regions[0].blocks
    check_body(blocks[0], (), None)
    for end in (block.last_op for block in blocks):
        if end and end.name == "scf.yield":
            check_types("what its body yields", end.operand_types, op.types("results"))


def _read_cases(parser: Parser, draft: Draft) -> None:
    values, cases = [], []
    while parser.parse_optional_keyword("case"):
        values.append(read_integer(parser))
        cases.append(regions.read_body(parser, (), _YIELD))
    parser.parse_characters("default")
    draft.regions += [regions.read_body(parser, (), _YIELD), *cases]
    draft.properties["cases"] = array(values)


def _print_cases(printer: Printer, op: Fields) -> None:
    default, *cases = op.op.regions
    labels = [*(f"case {value}" for value in op.integers("cases")), "default"]
    for label, region in zip(labels, [*cases, default], strict=True):
        printer.print_string(f"\n{label} ")
        printer.print_region(region)


def _check_cases(op: Fields) -> None:
    values = op.integers("cases")
    require(len(values) == len(op.op.regions) - 1, "needs a region for each case")
    require(len(set(values)) == len(values), "has a case twice")


def _read_reductions(parser: Parser, draft: Draft) -> None:
    if peek(parser).text == "{" and draft.operands.get("operands"):
        draft.regions += parser.parse_list(parser.Delimiter.NONE, parser.parse_region)


def _print_reductions(printer: Printer, op: Fields) -> None:
    if op.op.regions:
        printer.print_string(" ")
        printer.print_list(op.op.regions, printer.print_region)


def _check_reduce(op: Fields) -> None:
    require(len(op.op.regions) == len(op["operands"]), "needs a region for each operand")
    for region, type in zip(op.op.regions, op.types("operands"), strict=True):
        check_body(region.block, [type, type], [type])


_REDUCE = Definition(
    "scf.reduce",
    "(?({operands} : {operands:type})?){reductions}{attrs}",
    {"operands*": ANY},
    checks=[_check_reduce],
    regions={"reductions*": ONE_BLOCK},
    ends_with="scf.reduce.return",
    inside=["scf.parallel"],
    pieces={"reductions": Piece(_read_reductions, _print_reductions)},
    fits=lambda op: bool(op.op.regions or not op.op.attributes),  # or `{` would start a region
)
_PARALLEL_LISTS = {"=": "lowerBound", "to": "upperBound", "step": "step"}


def _read_parallel(parser: Parser, draft: Draft) -> None:
    variables = regions.read_induction_variables(parser)
    for word, field in [*_PARALLEL_LISTS.items(), ("init", "initVals")]:
        if word != "init" or peek(parser).text == word:
            parser.parse_characters(word)
            with parser.in_parens():
                draft.operands[field] = read_operands(parser)
    draft.types["initVals"] = regions.read_result_types(parser)
    draft.regions.append(regions.read_body(parser, variables, _REDUCE))


def _print_parallel(printer: Printer, op: Fields) -> None:
    regions.print_in_parens(printer, "", op.block().args)
    for word, field in _PARALLEL_LISTS.items():
        regions.print_in_parens(printer, f" {word} ", op[field])
    if op["initVals"]:
        regions.print_in_parens(printer, " init ", op["initVals"])
    regions.print_result_types(printer, op["results"])
    regions.print_body(printer, op.op.regions[0])


def _check_parallel(op: Fields) -> None:
    lengths = {len(op[field]) for field in _PARALLEL_LISTS.values()}
    require(len(lengths) == 1 and op["step"], "needs two bounds and a step for each loop")
    check_body(op.block(), op.types("step"), op.types("results"))


def _check_in_parallel(op: Fields) -> None:
    check_body(op.block(), (), None)
    for inner in op.block().ops:
        is_foreign = inner.name == "builtin.unregistered"
        is_insert = inner.name == "tensor.parallel_insert_slice"
        require(is_insert or is_foreign, "cannot hold {}", inner.name)
        if is_insert and len(inner.operands) > 1 and (body := op.op.parent):
            require(inner.operands[1] in body.args, "may only insert into a shared out")


def _read_in_parallel(parser: Parser, draft: Draft) -> None:
    draft.regions.append(parser.parse_region(()))


_IN_PARALLEL = Definition(
    "scf.forall.in_parallel",
    " {body}{attrs}",
    checks=[_check_in_parallel],
    regions={"region": ONE_BLOCK},
    inside=["scf.forall"],
    pieces={
        "body": Piece(
            _read_in_parallel,
            lambda printer, op: printer.print_region(op.op.regions[0], False, False),
        )
    },
    base=InParallelOp,
)
_FORALL_LISTS = {
    word: (f"dynamic{name}", f"static{name}")
    for word, name in (("=", "LowerBound"), ("to", "UpperBound"), ("step", "Step"))
}


def _read_forall(parser: Parser, draft: Draft) -> None:
    variables = regions.read_induction_variables(parser)
    draft.properties["staticLowerBound"] = array([0] * len(variables))
    draft.properties["staticStep"] = array([1] * len(variables))
    lists = {"in": _FORALL_LISTS["to"]} if peek(parser).text == "in" else _FORALL_LISTS
    for word, names in lists.items():
        parser.parse_characters(word)
        with parser.in_parens():
            mixed_list(*names).read(parser, draft)
    shared = regions.read_carried(parser, draft, "shared_outs", "outputs")
    draft.regions.append(regions.read_body(parser, [*variables, *shared], _IN_PARALLEL))


def _print_forall(printer: Printer, op: Fields) -> None:
    lists = {word: join(op.property(s), op[d]) for word, (d, s) in _FORALL_LISTS.items()}
    regions.print_in_parens(printer, "", op.block().args[: len(lists["to"])])
    if set(lists["="]) <= {0} and set(lists["step"]) <= {1}:
        lists = {"in": lists["to"]}
    for word, items in lists.items():
        with printer.delimited(f" {word} (", ")"):
            print_mixed(printer, items)
    regions.print_carried(printer, op, "shared_outs", "outputs")
    regions.print_body(printer, op.op.regions[0])


def _check_forall(op: Fields) -> None:
    rank = len(op.integers("staticStep"))
    for dynamic, name in _FORALL_LISTS.values():
        require(len(op.integers(name)) == rank, "needs two bounds and a step for each loop")
        holes_filled(dynamic, name)(op)
    steps = static(op.integers("staticStep"))
    require(all(step is None or step > 0 for step in steps), "its steps must be positive")
    check_body(op.block(), [INDEX] * rank + op.types("outputs"), None)
    mapping = op.property("mapping")
    require(mapping is None or len(mapping) in (0, rank, rank + 1), "must map each of its loops")


OPS = [
    _YIELD,
    _REDUCE,
    _IN_PARALLEL,
    Definition(
        "scf.for",
        "(? unsigned{unsignedCmp}?) {loop}{attrs}",
        {
            "lowerBound": INTEGER,
            "upperBound": same("lowerBound"),
            "step": same("lowerBound"),
            "initArgs*": ANY,
        },
        {"results*": same("initArgs")},
        {"unsignedCmp": UNIT},
        [_check_for],
        regions={"body": ONE_BLOCK},
        ends_with="scf.yield",
        pieces={"loop": Piece(_read_for, _print_for)},
    ),
    Definition(
        "scf.if",
        " {condition}{arrow}{branches}{attrs}",
        {"condition": i1},
        {"results*": ANY},
        checks=[branches_yield_results],
        regions={"then": ONE_BLOCK, "else": AT_MOST_ONE_BLOCK},
        ends_with="scf.yield",
        pieces={"arrow": regions.ARROW, "branches": regions.branches(_YIELD)},
    ),
    Definition(
        "scf.while",
        " {head} do {after}{attributes}",
        {"inits*": ANY},
        {"results*": ANY},
        checks=[_check_while],
        regions={"before": ONE_BLOCK, "after": ONE_BLOCK},
        pieces={"head": Piece(_read_while, _print_while)},
    ),
    Definition(
        "scf.condition",
        "({condition}){attrs}(? {args} : {args:type}?)",
        {"condition": i1, "args*": ANY},
        inside=["scf.while"],
    ),
    Definition(
        "scf.execute_region",
        "{arrow}(? no_inline{no_inline}?) {body}{attrs}",
        results={"results*": ANY},
        properties={"no_inline": UNIT},
        checks=[_check_execute_region],
        regions={"body": SOME_BLOCKS},
        pieces={"arrow": regions.ARROW},
    ),
    Definition(
        "scf.index_switch",
        " {arg}{attrs}(? -> {results:type}?){cases}",
        {"arg": INDEX},
        {"results*": ANY},
        {"cases": I64_ARRAY},
        [_check_cases, branches_yield_results],
        regions={"default": ONE_BLOCK, "case*": ONE_BLOCK},
        ends_with="scf.yield",
        pieces={"cases": Piece(_read_cases, _print_cases, shows=("cases",))},
    ),
    Definition(
        "scf.parallel",
        " {loop}{attrs}",
        {"lowerBound*": INDEX, "upperBound*": INDEX, "step*": INDEX, "initVals*": ANY},
        {"results*": same("initVals")},
        checks=[_check_parallel],
        regions={"body": ONE_BLOCK},
        ends_with="scf.reduce",
        pieces={"loop": Piece(_read_parallel, _print_parallel)},
    ),
    regions.single_yield("scf.reduce.return", "scf.reduce"),
    Definition(
        "scf.forall",
        " {loop}{attrs}",
        {
            "dynamicLowerBound*": INDEX,
            "dynamicUpperBound*": INDEX,
            "dynamicStep*": INDEX,
            "outputs*": TENSOR,
        },
        {"results*": same("outputs")},
        {
            **{name: I64_ARRAY for _, name in _FORALL_LISTS.values()},
            "mapping": optional(Property(instance("a list", ArrayAttr))),
        },
        [_check_forall],
        regions={"body": ONE_BLOCK},
        ends_with="scf.forall.in_parallel",
        pieces={
            "loop": Piece(_read_forall, _print_forall, tuple(s for _, s in _FORALL_LISTS.values()))
        },
        base=ForallOp,
    ),
]
