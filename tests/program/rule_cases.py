"""For each rule of the `program` graph: where it fires, and near misses where it must not."""

from typing import NamedTuple


class Case(NamedTuple):
    fires: str
    gives: str  # a census that only this rule brings about
    misses: list[str]  # where it does not match; one for each side condition
    off: str = ""  # rules that would get there first
    stays: tuple[str, str] | None = None  # for a rule that always matches: a program, its census


def loop(body):
    """A loop that may not run, and that keeps `%v` alive."""
    return f"for %i to %n {{ {body}; store %v, %B[%i] }}"


def carry(body, init="%x", to="%n"):
    return f"%r = for %i to {to} iter_args(%a = {init}) -> i32 {{ {body} : i32 }}"


def carry_tensor(body):
    return f"%t = for %i to %n iter_args(%a = %T) -> T {{ {body}; yield %u : T }}"


def repeat(before, after, test="cmpi slt, %i, %n : index"):
    """A while that counts `%i`, which is `%j` in its second region."""
    return (
        f"%end = scf.while (%i = %c0) : (index) -> index {{ {before}; %go = {test};"
        f"scf.condition(%go) %i : index }} do {{ ^bb0(%j: index):; {after};"
        f"%next = addi %j, %c1 : index; yield %next : index }}"
    )


def forall(body, writes, head="(%i) in (4)", second="%T"):
    return (
        f"%t, %u = scf.forall {head} shared_outs(%o = %T, %p = {second}) -> (T, T) {{ {body};"
        f"scf.forall.in_parallel {{ {writes} }} }}"
    )


def fast(flags):
    return f" fastmath<{flags}>"


BUMP = "%old = load %A[%m]; %new = addi %old, %y; store %new, %A[%m]"
# The same cell each time round, at an address that the e-graph takes to vary.
ODD = "%far1 = addi %m, %i : index; %at = subi %far1, %i : index;" + BUMP.replace("%m", "%at")
NOT_ODD = "collect-terms add-then-subtract"
EARLY = "%early = cmpi slt, %i, %c2 : index"
MOVING = "%v = int %i; store %v, %A[%i]"
SQUARE = "%s = slice %o[%i]; %q = muli %s, %s : tensor<1xi32>"
BOTH = "; %r = get %u[%m]"
UPDATE = "%e = get %a[%m]; %d = addi %e, %y; %u = put %d, %a[%m]"
CAST = (
    "%wide = tensor.cast %T : T to tensor<?xi32>;"
    "%all = scf.forall (%i) in ({trips}) shared_outs(%o = %wide) "
    "-> tensor<?xi32> {{ %s = slice %T[%c7];"
    "scf.forall.in_parallel {{ tensor.parallel_insert_slice %s into %o[{at}] [1] [1]"
    " : tensor<1xi32> into tensor<?xi32> }} }}; %t = tensor.cast %all : tensor<?xi32> to T"
)
WHILE_TENSOR = (
    "%end, %t = scf.while (%i = %c0, %held = %T) : (index, T) -> (index, T) {{ "
    "%go = cmpi slt, %i, %n : index;"
    "scf.condition(%go) %i, %held : index, T }} do {{ ^bb0(%j: index, %a: T):; {};"
    "%next = addi %j, %c1 : index; yield %next, %u : index, T }}"
)
LATE_TWO = "store %k2, %A[%m]; %two = load %A[%m]"
PRODUCTS = "%p = mul{t} {a}, {b}{p}; %q = mul{t} {a}, {c}{p}; {r} = {op}{t} %p, %q{s}"
# Small whole numbers, on which reassociation happens to be exact.
WHOLE = "%e1 = int %n; %e2 = int %m; %u1 = sitofp %e1 : i32 to f32; %u2 = sitofp %e2 : i32 to f32;"
Z = "%z = load %A[%m];"


def products(op="add"):
    return Z + PRODUCTS.format(t="i", a="%x", b="%y", c="%z", r="%r", op=op, p="", s="")


def float_products(op="add", flags="reassoc"):
    shared = {"t": "f", "a": "%u1", "b": "%u2", "c": "%f2", "r": "%g"}
    return WHOLE + PRODUCTS.format(**shared, op=op, p=fast("reassoc"), s=fast(flags))


def regrouped(op="addi", a="%x", flags=""):
    if op.endswith("f"):
        ops = f"%e = sitofp %w1 : i32 to f32; %p = {op} %e, {a}{flags}; %q = {op} %p, %f4{flags}"
        return loop(f"%w1 = int %i; {ops}; %v = bitcast %q : f32 to i32")
    return loop(f"%e = int %i; %p = {op} %e, {a}; %v = {op} %p, %y")


HOISTING = {
    "hoist-unary": Case(
        loop("%v = int %m"), "index_cast* 0", [], stays=(loop("%v = int %i"), "index_cast* 1")
    ),
    "hoist-binary": Case(
        loop("%v = muli %x, %y"),
        "muli* 0",
        [],
        stays=(loop("%e = int %i; %v = muli %x, %e"), "muli* 1"),
    ),
    "hoist-select": Case(
        loop("%v = select %c, %x, %y"),
        "select* 0",
        [],
        stays=(loop(f"{EARLY}; %v = select %early, %x, %y"), "select* 1"),
    ),
    "hoist-division": Case(
        loop("%v = divui %x, %divisor"),
        "divui* 0, if 1",
        [],
        stays=(
            (
                f"for %i to %n {{ {EARLY}; if %early {{ %v = divui %x, %divisor; "
                "store %v, %B[%i] } }"
            ),
            "divui* 1",
        ),
    ),
    "hoist-op": Case(
        loop("%e = affine.apply affine_map<(d0) -> (d0 * 3)>(%m); %v = int %e"),
        "affine.apply* 0",
        [],
        stays=(
            loop("%e = affine.apply affine_map<(d0) -> (d0 * 3)>(%i); %v = int %e"),
            "affine.apply* 1",
        ),
    ),
    "hoist-extract": Case(
        loop("%v = get %T[%far]"),
        "tensor.extract* 0, if 1",
        [],
        stays=(loop("%v = get %T[%i]"), "tensor.extract* 1"),
    ),
    "hoist-insert": Case(
        loop("%u = put %y, %T[%far]; %v = get %u[%i]"),
        "tensor.insert* 0",
        [],
        stays=(loop("%e = int %i; %u = put %e, %T[%m]; %v = get %u[%i]"), "tensor.insert* 1"),
    ),
    "hoist-load": Case(
        carry("%e = load %A[%far]; %v = muli %a, %e; yield %v"),
        "memref.load* 0, if 1",
        [],
        stays=(loop("%v = load %A[%far]"), "memref.load* 1"),
    ),
    "hoist-statement": Case(
        loop("%v = for %j to %m iter_args(%a = %x) -> i32 { %e = muli %a, %a; yield %e : i32 }"),
        "for* 0",
        [loop("%v = for %j to %i iter_args(%a = %x) -> i32 { %e = muli %a, %a; yield %e : i32 }")],
    ),
}

LOOPS = {
    "unused-carried-value": Case(
        (
            "%r, %u = for %i to %n iter_args(%a = %x, %d = %y) -> (i32, i32) { "
            "%e = muli %a, %a; %p = addi %d, %e; yield %e, %p : i32, i32 }"
        ),
        "for= 1",
        [forall(SQUARE, "write %q, %o[%i]")],
    ),
    "unmodified-carried-value": Case(
        carry("yield %a"), "for 0", [carry("%v = muli %a, %a; yield %v")]
    ),
    "reset-carried-value": Case(
        carry("store %a, %B[%i]; yield %x"), "for= 0", [carry("store %a, %B[%i]; yield %y")]
    ),
    "unmodified-result": Case(carry("yield %x"), "for 0", [carry("yield %y")], "invariant-result"),
    "invariant-result": Case(
        carry("yield %y"), "for 0, select 1", [carry("%v = int %i; yield %v")]
    ),
    "invariant-last-value": Case(
        "for %i to %n { store %y, %A[%m] }",
        "for 0",
        ["for %i to %n { %v = int %i; store %v, %A[%m] }"],
        "invariant-result closed-form",
    ),
    "no-iterations": Case(
        f"for %i to %c0 {{ {MOVING} }}", "for 0", [f"for %i to %n {{ {MOVING} }}"]
    ),
    "one-iteration": Case(
        f"for %i to %c1 {{ {MOVING} }}",
        "for 0, memref.store 1",
        [f"for %i to {end} {{ {MOVING} }}" for end in ("%c0", "%c2")],
    ),
    "while-never-repeats": Case(
        repeat(MOVING, "store %y, %B[%j]", test="cmpi slt, %i, %c0 : index"),
        "while 0, memref.store 1",
        [repeat(MOVING, "store %y, %B[%j]")],
    ),
}

CHOICE = "%r = if %c -> i32 {{ {} : i32 }} else {{ {} : i32 }}"
BRANCHES = {
    "constant-branch": Case(
        "if %false { store %x, %A[%m] } else { store %y, %B[%m] }",
        "if 0, memref.store 1",
        ["if %c { store %x, %A[%m] }"],
    ),
    "tested-condition": Case(
        "if %c { %v = select %c, %x, %y; store %v, %A[%m] }", "select 0", ["%r = select %c, %x, %y"]
    ),
    "same-in-both-branches": Case(
        CHOICE.format("%p = muli %x, %y; yield %p", "%q = muli %x, %y; yield %q"),
        "if 0",
        [CHOICE.format("yield %x", "yield %y")],
    ),
    "branch-to-select": Case(
        CHOICE.format("yield %x", "yield %y"),
        "if 0, select 1",
        [CHOICE.format("%p = muli %x, %y; yield %p", "yield %y")],
    ),
    "select-true": Case("%r = select %true, %x, %y", "select 0", ["%r = select %false, %x, %y"]),
    "select-false": Case("%r = select %false, %x, %y", "select 0", ["%r = select %true, %x, %y"]),
    "select-same": Case("%r = select %c, %y, %y", "select 0", ["%r = select %c, %x, %y"]),
    "select-condition": Case(
        "%p = select %c, %true, %false : i1; %r = extui %p : i1 to i32",
        "select 0",
        ["%r = select %c, %km1, %k0"],
    ),
    "select-negated": Case(
        "%p = xori %c, %true : i1; %r = select %p, %x, %y",
        "xori 0",
        ["%q = cmpi slt, %x, %y; %p = xori %c, %q : i1; %r = select %p, %x, %y"],
    ),
    "select-if-equal": Case(
        "%p = cmpi eq, %y, %x; %r = select %p, %x, %y",
        "select 0",
        ["%p = cmpi ne, %x, %y; %r = select %p, %x, %y"],
    ),
    "select-to-min-max": Case(
        "%p = cmpi ult, %x, %y; %r = select %p, %x, %y",
        "minui 1",
        ["%p = cmpi ne, %x, %y; %r = select %p, %x, %y"],
    ),
    "swapped-select-to-min-max": Case(
        "%p = cmpi sle, %x, %y; %r = select %p, %y, %x",
        "maxsi 1",
        ["%p = cmpi ne, %x, %y; %r = select %p, %y, %x"],
    ),
}

OTHER = "; %e = slice %p[%i]; %d = addi %e, %e : tensor<1xi32>"
FORALL = {
    "unused-shared-out": Case(
        forall(SQUARE + OTHER, "write %d, %p[%i]; write %q, %o[%i]"),
        "forall= 1, addi 0",
        [carry("yield %y")],
    ),
    "unwritten-shared-out": Case(
        "%z = put %y, %T[%m];" + forall(SQUARE, "write %q, %p[%i]", second="%z") + BOTH,
        "forall= 1",
        [forall(SQUARE + OTHER, "write %d, %p[%i]; write %q, %o[%i]") + BOTH],
    ),
    "slice-written-back": Case(
        forall(SQUARE, "write %s, %o[%i]; write %q, %p[%i]") + BOTH,
        "forall= 1",
        [
            "%z = put %y, %T[%m];" + forall("%s = slice %z[%i]", "write %s, %o[%i]"),
            forall("%s = slice %T[%c7]", "write %s, %o[%i]"),
        ],
    ),
    "duplicate-shared-out": Case(
        forall(
            SQUARE + "; %e = slice %p[%i]; %d = muli %e, %e : tensor<1xi32>",
            "write %q, %o[%i]; write %d, %p[%i]",
        )
        + BOTH,
        "forall= 1",
        [forall(SQUARE + OTHER, "write %d, %p[%i]; write %q, %o[%i]") + BOTH],
    ),
    "cast-shared-out": Case(
        CAST.format(trips=4, at="%i"),
        "tensor.cast 0",
        [CAST.format(trips=0, at=9)],
        "no-iterations",
    ),
    "constant-bound": Case(
        forall(SQUARE, "write %q, %o[%i]", head="(%i) in (%c4)"),
        "forall() 1",
        [
            "%least = constant -9223372036854775808 : index;"
            + forall(SQUARE, "write %q, %o[%i]", head="(%i) in (%least)")
        ],
        "no-iterations",
    ),
}

OWN = "%own = memref.alloc() : memref<8xi32>; store %y, %own[%m]"
FORWARDING = {
    "forward-to-load": Case(
        "store %y, %A[%m]; %r = load %A[%m]",
        "memref.load 0",
        ["store %y, %A[%m]; store %x, %B[%c1]; %r = load %A[%m]"],
    ),
    "overwritten-store": Case(
        "store %x, %A[%m]; store %y, %A[%m]",
        "memref.store 1",
        [],
        stays=("store %x, %A[%m]; %r = load %B[%c1]; store %y, %A[%m]", "memref.store 2"),
    ),
    "needless-store": Case(
        Z + "store %z, %A[%m]", "memref.store 0", [Z + "store %x, %B[%c1]; store %z, %A[%m]"]
    ),
    "unread-store": Case(
        OWN,
        "memref.store 0",
        [OWN + "; store %x, %own[%c1]; %r = load %own[%m]", "store %y, %A[%m]"],
    ),
    "forward-through-branch": Case(
        "if %c { store %x, %A[%m] } else { store %y, %A[%m] }; %r = load %A[%m]",
        "memref.load 0",
        [
            "if %c { store %x, %A[%m]; store %y, %B[%m] }; %r = load %A[%m]",
            "if %c { store %x, %A[%m] };" + carry("%e = load %A[%m]; %v = muli %a, %e; yield %v"),
        ],
    ),
    "extract-inserted": Case(
        "%u = put %y, %T[%m]; %r = get %u[%m]",
        "tensor.extract 0",
        ["%u = put %y, %T[%m]; %r = get %u[%c1]"],
    ),
    "extract-past-insert": Case(
        "%u = put %y, %T[%c1]; %r = get %u[%c2]",
        "tensor.insert 0",
        ["%u = put %y, %T[%c1]; %r = get %u[%m]"],
    ),
    "insert-extracted": Case(
        "%e = get %T[%m]; %t = put %e, %T[%m]",
        "tensor.insert 0",
        ["%e = get %T[%m]; %t = put %e, %T[%c1]"],
    ),
    "overwritten-insert": Case(
        "%u = put %x, %T[%m]; %t = put %y, %u[%m]",
        "tensor.insert 1",
        ["%u = put %x, %T[%c1]; %t = put %y, %u[%m]"],
    ),
}

SOMETIMES = f"for %i to %n {{ {EARLY}; if %early {{ {BUMP} }} }}"
AFTER = "; %r = load %A[%m]"
LATER = ";" + carry(
    f"{EARLY}; %v = if %early -> i32 {{ %e = load %A[%m]; yield %e : i32 }} else {{ "
    "yield %a : i32 }; yield %v"
)
IF_STORE = "for %i to %n { if %c { store %y, %A[%m] } }"
LARGEST = (
    "%old = load %A[%m]; %v = int %i; %more = cmpi sgt, %v, %old; if %more { store %v, %A[%m] }"
)
PROMOTION = {
    "promote-load": Case(
        f"for %i to %n {{ {BUMP} }}",
        "memref.load* 0",
        [
            SOMETIMES,
            f"for %i to %n {{ {ODD} }}",
            IF_STORE + AFTER,
            IF_STORE + ";" + CHOICE.format("%e = load %A[%m]; yield %e", "yield %x"),
            f"for %i to %n {{ {BUMP}; store %x, %B[%i] }}",
        ],
        f"{NOT_ODD} sink-store sink-conditional-store",
    ),
    "promote-load-after-loop": Case(
        f"store %x, %A[%m]; for %i to %n {{ {BUMP} }}{AFTER}",
        "memref.load 0",
        [f"for %i to %n {{ {ODD} }}{AFTER}", f"for %i to %n {{ {BUMP} }}{LATER}"],
        f"{NOT_ODD} sink-store",
    ),
    "promote-load-after-while": Case(
        "store %x, %A[%m];" + repeat(BUMP, "") + AFTER,
        "memref.load 0",
        [repeat(ODD, "") + AFTER, repeat(BUMP, "") + LATER],
        f"{NOT_ODD} sink-store",
    ),
    "sink-store": Case(
        f"for %i to %n {{ {BUMP} }}",
        "memref.store* 0",
        [
            f"for %i to %n {{ {ODD} }}",
            carry(f"{BUMP}; %v = load %A[%i]; %e = xori %a, %v; yield %e"),
        ],
        NOT_ODD,
    ),
    "sink-conditional-store": Case(
        f"for %i to %n {{ {LARGEST} }}",
        "memref.store* 0",
        [
            SOMETIMES,
            f"for %i to %n {{ {BUMP} }}",
            "for %i to %n { %far1 = addi %m, %i : index; %at = subi %far1, %i : index;"
            + LARGEST.replace("%m]", "%at]")
            + " }",
        ],
        NOT_ODD,
    ),
    "promote-extract": Case(
        carry_tensor(UPDATE),
        "tensor.extract* 0",
        [
            carry_tensor(UPDATE.replace("get %a[%m]", "get %a[%i]")),
            carry_tensor(UPDATE.replace("put %d, %a[%m]", "put %d, %a[%i]")),
            carry_tensor(
                f"{EARLY}; if %early {{ %e = get %a[%far]; store %e, %B[%i] }}; %u = put %y, %a[%m]"
            ),
        ],
    ),
    "sink-insert": Case(
        carry_tensor(UPDATE),
        "tensor.insert* 0",
        [carry_tensor(UPDATE.replace("put %d, %a[%m]", "put %d, %a[%i]"))],
    ),
    "sink-insert-from-while": Case(
        WHILE_TENSOR.format(UPDATE),
        "tensor.insert* 0",
        [WHILE_TENSOR.format(UPDATE.replace("put %d, %a[%m]", "put %d, %a[%j]"))],
    ),
}

INTEGERS = {
    "fold-constants": Case("%r = xori %k2, %k3", "xori 0", ["%r = muli %x, %k3"], "fold-binary"),
    "fold-unary": Case(
        f"{LATE_TWO}; %r = math.ctpop %two : i32",
        "math.ctpop 0",
        ["%r = math.ctpop %x : i32"],
        "fold-constants",
    ),
    "fold-binary": Case(
        f"{LATE_TWO}; %r = shli %k3, %two", "shli 0", ["%unused = shli %k3, %k32"], "fold-constants"
    ),
    "fold-division": Case(
        f"{LATE_TWO}; %r = divsi %km7, %two",
        "divsi 0",
        ["if %false { %v = divsi %k1, %k0; store %v, %A[%m] }"],
        "fold-constants",
    ),
    "commute": Case(
        "%p = muli %x, %y; %q = muli %y, %x; %r = ori %p, %q",
        "muli 1",
        ["%p = subi %x, %y; %q = subi %y, %x; %r = ori %p, %q"],
    ),
    "constant-to-the-right": Case(
        "%r = ori %k0, %y", "ori 0", ["%r = subi %k0, %y", "%r = ori %x, %y"]
    ),
    "identity": Case("%r = shrsi %y, %k0", "shrsi 0", ["%r = shrsi %y, %k1"]),
    "divide-by-one": Case("%r = divsi %y, %k1", "divsi 0", ["%r = remsi %y, %k1"], "index-bounds"),
    "absorb": Case("%r = ori %y, %km1", "ori 0", ["%r = xori %y, %km1"]),
    "idempotent": Case("%r = minui %y, %y", "minui 0", ["%r = addi %y, %y"]),
    "reflexive": Case("%r = xori %y, %y", "xori 0", ["%r = muli %y, %y"]),
    "undo-unary": Case(
        "%e = extui %y : i32 to i64; %r = trunci %e : i64 to i32",
        "extui 0",
        [
            "%e = trunci %y : i32 to i1; %r = extui %e : i1 to i32",
            "%e = extsi %b : i8 to i64; %r = trunci %e : i64 to i32",
        ],
    ),
    "undo-index-cast": Case(
        "%e = index_cast %y : i32 to index; %r = int %e",
        "index_cast 0",
        [
            (
                "%e = int %far; %p = index_cast %e : i32 to index; %q = shrui %p, %c9 : index; "
                "%r = int %q"
            ),
            "%e = index_cast %b : i8 to index; %r = int %e",
        ],
    ),
    "undo-cast": Case(
        "%e = tensor.cast %T : T to tensor<?xi32>; %t = tensor.cast %e : tensor<?xi32> to T",
        "tensor.cast 0",
        [
            (
                "%e = tensor.cast %T : T to tensor<?xi32>; "
                "%u = tensor.cast %e : tensor<?xi32> to tensor<*xi32>"
            )
        ],
    ),
    "add-then-subtract": Case(
        "%p = addi %y, %x; %r = subi %p, %x",
        "subi 0",
        ["%p = ori %y, %x; %r = subi %p, %x"],
        "collect-terms",
    ),
    "subtract-then-add": Case(
        "%p = subi %y, %x; %r = addi %x, %p",
        "subi 0",
        ["%p = subi %x, %y; %r = addi %x, %p"],
        "collect-terms",
    ),
    "xor-twice": Case(
        "%p = xori %x, %y; %r = xori %x, %p", "xori 0", ["%p = ori %x, %y; %r = xori %x, %p"]
    ),
    "collect-terms": Case(
        "%p = addi %x, %k3; %q = addi %p, %y; %e = subi %q, %x; %r = subi %e, %k3",
        "addi 0, subi 0",
        ["%p = addi %x, %k3; %r = addi %p, %y"],
    ),
    "factor": Case(products("sub"), "muli 1", [products("xor")], "collect-terms"),
    "regroup": Case(
        regrouped("xori"),
        "xori* 1",
        [regrouped("addi", "%e"), regrouped("addf", "%f2")],
        "collect-terms",
    ),
    "safe-division": Case(
        loop("%v = divsi %y, %k3"),
        "divsi* 0, if 0",
        [f"if %false {{ %v = divsi %x, {c}; store %v, %A[%m] }}" for c in ("%k0", "%km1")],
    ),
    "multiply-by-shift": Case(
        "%r = muli %y, %k4",
        "shli 1",
        ["%r = muli %y, %k3", "%e = muli %m, %c4 : index; %r = int %e"],
    ),
    "unsigned-divide-by-shift": Case(
        "%r = divui %y, %k4", "shrui 1", ["%r = divsi %y, %k4", "%r = divui %y, %k3"]
    ),
    "floor-divide-by-shift": Case(
        "%r = floordivsi %y, %k4", "shrsi 1", ["%r = ceildivsi %y, %k4", "%r = floordivsi %y, %km4"]
    ),
    "remainder-by-mask": Case(
        "%r = remui %y, %k4", "andi 1", ["%r = remsi %y, %k4", "%r = remui %y, %k3"]
    ),
    "index-bounds": Case(
        (
            "scf.for %i = %c0 to %c8 step %c4 { %left = subi %c8, %i : index; "
            "%s = minsi %c4, %left : index; %v = int %s; store %v, %A[%i] }"
        ),
        "minsi 0",
        [
            (
                "scf.for %i = %c0 to %c7 step %c4 { %left = subi %c7, %i : index; "
                "%s = minsi %c4, %left : index; %v = int %s; store %v, %A[%i] }"
            )
        ],
    ),
}

MINUS_ZERO = "%minus = constant -0.0 : f32;"
CANCEL = WHOLE + "%p = addf %u1, %u2{0}; %g = subf %p, %u2{0}"
FLOATS = {
    "add-negative-zero": Case(MINUS_ZERO + "%g = addf %h, %minus", "addf 0", ["%g = addf %f, %f0"]),
    "subtract-zero": Case("%g = subf %h, %f0", "subf 0", [MINUS_ZERO + "%g = subf %f, %minus"]),
    "multiply-by-one": Case("%g = mulf %h, %f1", "mulf 0", ["%g = mulf %h, %fm1"]),
    "divide-by-power-of-two": Case(
        "%g = divf %h, %fm4",
        "divf 0",
        ["%g = divf %h, %f3", "%huge = constant 0x7F000000 : f32; %g = divf %h, %huge"],
    ),
    "divide-by-reciprocal": Case(
        f"%g = divf %h, %f4{fast('arcp')}",
        "divf 0",
        [f"%g = divf %h, %f3{fast('nsz')}"],
        "divide-by-power-of-two",
    ),
    "add-zero": Case(
        f"%e = sitofp %x : i32 to f32; %g = addf %e, %f0{fast('nsz')}",
        "addf 0",
        ["%g = addf %f, %f0", f"%g = addf %h, %f1{fast('nsz')}"],
    ),
    "multiply-by-zero": Case(
        f"%e = uitofp %x : i32 to f32; %g = mulf %e, %f0{fast('nnan,nsz')}",
        "mulf 0",
        [
            f"%e = sitofp %x : i32 to f32; %g = mulf %e, {c}{fast(flags)}"
            for c, flags in (("%f0", "nnan"), ("%f0", "nsz"), ("%f3", "nnan,nsz"))
        ],
    ),
    "subtract-itself": Case(
        f"%e = sitofp %x : i32 to f32; %g = subf %e, %e{fast('nnan')}",
        "subf 0",
        ["%g = subf %f, %f"],
    ),
    "float-add-then-subtract": Case(
        CANCEL.format(fast("reassoc,nsz")),
        "subf 0",
        [CANCEL.format(fast(flag)) for flag in ("reassoc", "nsz")],
    ),
    "float-factor": Case(
        float_products(), "mulf 1", [float_products(flags="nsz"), float_products("mul")]
    ),
    "float-regroup": Case(
        regrouped("addf", "%f2", fast("reassoc")),
        "addf 1",
        [regrouped("addf", "%f2"), regrouped("addf", "%e", fast("reassoc"))],
    ),
}

SQUARING = "%v = muli %a, %a; %v1 = xori %v, %y; yield %v1"
SUM = "%e = int %i; %v = muli %e, %y; %v1 = {} %a, %v; yield %v1"
QUADRATIC = (
    "%sq = mul{t} {x}, {x}{f}; %p = mul{t} {a}, %sq{f}; %q = mul{t} {b}, {x}{f};"
    "%s = add{t} %p, %q{f}; {r} = add{t} %s, {a}{f}"
)
REALS = {"t": "f", "x": "%u1", "a": "%u2", "b": "%f3", "r": "%g"}
WHOLES = {"t": "i", "x": "%x", "a": "%y", "b": "%k3", "r": "%r", "f": ""}
SIDES = (
    "%v = if %t1 -> i32 { %p = muli %a, %a; yield %p : i32 }"
    " else { %p = xori %a, %y; yield %p : i32 }"
)
FIRST, LAST = (f"%t1 = cmpi eq, %i, {edge} : index; {SIDES}; yield %v" for edge in ("%c0", "%last"))
LAST_OF_N = "%last = subi %n, %c1 : index;"
OVER_ARRAYS = (
    "for %i to %n {{ %t1 = cmpi eq, %i, {} : index; if %t1 {{ store %x, %B[%i] }};"
    "for %j to %m {{ store %y, %A[%j] }} }}"
)
LOOP_RULES = {
    "horner": Case(
        QUADRATIC.format(**WHOLES), "muli 2", [WHOLE + QUADRATIC.format(**REALS, f="")], "factor"
    ),
    "float-horner": Case(
        WHOLE + QUADRATIC.format(**REALS, f=fast("reassoc")),
        "mulf 2",
        [WHOLE + QUADRATIC.format(**REALS, f="")],
        "float-factor",
    ),
    "closed-form": Case(
        carry(SUM.format("addi")), "for 0", [carry(SUM.format("xori"))], "strength-reduction"
    ),
    "carried-from-counter": Case(
        "%z1 = for %i to %n iter_args(%a = %c0) -> index { store %x, %B[%a];"
        "%v = addi %a, %c1 : index; yield %v : index }",
        "for= 0, addi 0",
        [carry(SQUARING)],
    ),
    "strength-reduction": Case(
        carry(SUM.format("xori")), "muli* 0", [loop("%e = int %i; %v = muli %e, %y")]
    ),
    "merge-equal-loops": Case(
        f"{carry(SQUARING).replace('%r', '%z1')}; {carry(SQUARING).replace('%r', '%z2')};"
        "%r = muli %z1, %z2",
        "for 1",
        [f"{carry(SQUARING, '%y').replace('%r', '%z1')}; {carry(SQUARING, '%z1')}"],
    ),
    "unswitch": Case(
        carry(SIDES.replace("%t1", "%c") + "; yield %v"),
        "if* 0",
        [
            carry(f"%t1 = cmpi slt, %a, %y; {SIDES}; yield %v"),
            "%z1 = addi %x, %y overflow<nsw> : i32; %t1 = cmpi slt, %z1, %y;"
            "%none = minsi %n, %c0 : index;" + carry(SIDES + "; yield %v", to="%none"),
        ],
    ),
    "peel-first": Case(carry(FIRST), "if* 0", [OVER_ARRAYS.format("%c0")]),
    "peel-last": Case(LAST_OF_N + carry(LAST), "if* 0", [LAST_OF_N + OVER_ARRAYS.format("%last")]),
    "unroll": Case(
        carry(SQUARING, to="%c4"),
        "for 0",
        [
            carry(SQUARING, to="%c9"),
            carry(
                "".join(f"%e{n + 1} = muli %e{n}, %a;" for n in range(20)).replace("%e0", "%y")
                + "yield %e20",
                to="%c8",
            ),
        ],
    ),
    "unroll-constants": Case(
        carry(SQUARING.replace("%y", "%k5"), "%k3", "%c50"),
        "for 0, muli 0",
        [carry(SQUARING, "%k3", "%c50"), carry(SQUARING.replace("%y", "%k5"), "%k3", "%c5000")],
    ),
}
IN_OTHER_TESTS = {"inline-call"}  # a case is one function, so see test_loop_rules.py

CASES = HOISTING | LOOPS | BRANCHES | FORALL | FORWARDING | PROMOTION | INTEGERS | FLOATS
CASES |= LOOP_RULES
