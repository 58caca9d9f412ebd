"""Walks a function's ops, lowers each by the table, and drops each buffer after its last use."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

from xdsl.ir import Attribute, Block, Operation, SSAValue

from tilesat.errors import Error, InputError
from tilesat.ir.location import error_at
from tilesat.ir.mixed import Mixed
from tilesat.ir.storage import ALIGNMENT
from tilesat.native import buffers
from tilesat.native.buffers import Buffer, Lowered
from tilesat.native.code import CALL, NULL, Code, Index, Unit, Value, index
from tilesat.native.lifetimes import Lifetimes
from tilesat.native.types import Unsupported, element_of, is_buffer, llvm_type, shape_of
from tilesat.options import Options

_HEADER = 64  # bytes from an allocation's owner to its data; see memory.ll

Lowering = Callable[["Emitter", Operation], Lowered | Sequence[Lowered] | None]
LOWERINGS: dict[str, Lowering] = {}


def lowers(*names: str) -> Callable[[Lowering], Lowering]:
    """Registers a function that emits the named ops and returns their results.

    A buffer that it returns holds a reference of its own, unless `lifetimes` calls it a view.
    """

    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(names, lowering))
        return lowering

    return register


@dataclass
class Program:
    """What the functions of one unit share."""

    options: Options
    functions: dict[str, Operation]
    globals: dict[str, Operation]
    unit: Unit
    written_globals: set[str]  # those that an op may store to
    lifetimes: Lifetimes = field(default_factory=Lifetimes)
    called: list[str] = field(default_factory=list)  # grows as calls are met
    begun: set[str] = field(default_factory=set)  # those of `called` whose emission has begun


class Emitter:
    """Emits one LLVM function."""

    def __init__(self, program: Program, op: Operation) -> None:
        self.program = program
        self.code = Code(program.unit)
        self.op = op  # the one being emitted
        self.values: dict[SSAValue, Lowered] = {}
        self.dying: list[SSAValue] = []  # roots that are released after `op`, unless it takes them
        self.lenders: dict[Operation, Buffer] = {}  # the destination of each lent slice's insert
        self.loop_indices: Sequence[Value] = ()  # of the linalg op being emitted
        self.argument_sizes: set[Value] = set()  # the dynamic sizes of the function's arguments
        self.in_parallel = False

    # Operands

    def scalar(self, value: SSAValue) -> Value:
        """A scalar or a vector."""
        lowered = self.values[value]
        if not isinstance(lowered, Value):
            raise Unsupported(f"expected a scalar or a vector, not {value.type}")
        return lowered

    def scalars(self, values: Iterable[SSAValue]) -> list[Value]:
        return [self.scalar(value) for value in values]

    def buffer(self, value: SSAValue) -> Buffer:
        lowered = self.values[value]
        if not isinstance(lowered, Buffer):
            raise Unsupported(f"expected a memref or a tensor, not {value.type}")
        return lowered

    def sizes(self, type: Attribute, dynamic: Iterable[SSAValue]) -> list[Value]:
        """The shape of `type`, with `dynamic` for its question marks."""
        given = iter(dynamic)
        return [self.scalar(next(given)) if n is None else index(n) for n in shape_of(type)]

    def mixed(self, items: Iterable[Mixed]) -> list[Value]:
        return [index(item) if isinstance(item, int) else self.scalar(item) for item in items]

    # Failures at run time

    def fail_if(self, condition: Value, cause: str) -> None:
        self.code.fail_if(condition, Error(str(error_at(self.op, cause))))

    def reject_if(self, condition: Value, cause: str) -> None:
        """For a failure that the kernel's arguments are to blame for."""
        self.code.fail_if(condition, error_at(self.op, cause))

    def require_equal(self, one: Iterable[Index], other: Iterable[Index], cause: str) -> None:
        pairs = zip(map(index, one), map(index, other), strict=True)
        self.reject_if(self.code.any(self.code.compare("ne", *pair) for pair in pairs), cause)

    # References

    def allocate(self, element: str, sizes: Sequence[Value], alignment: int = 0) -> Buffer:
        code, alignment = self.code, max(alignment, ALIGNMENT)
        size = buffers.byte_count(code, element, sizes)
        pointer = f"noalias align {ALIGNMENT} ptr"
        data = code.call(pointer, "tilesat_allocate", CALL, size, index(alignment))
        self.fail_if(code.compare("eq", data, NULL), "out of memory, or a size is negative")
        code.distinct.add(data)
        owner = code.let("ptr", f"getelementptr i8, {data}, i64 -{_HEADER}")
        code.unshared.add(owner)
        return replace(buffers.contiguous(code, element, data, sizes), owner=owner)

    def allocate_result(self, sizes: Sequence[Value]) -> Buffer:
        """A buffer for the current op's result, which must come out with these `sizes`."""
        type = self.op.results[0].type
        fixed = [
            size if n is None else index(n) for n, size in zip(shape_of(type), sizes, strict=True)
        ]
        self.require_equal(sizes, fixed, f"the result does not have the shape of {type}")
        return self.allocate(llvm_type(element_of(type)), fixed)

    def take(self, value: SSAValue, uses: int = 1) -> Buffer:
        """`value` with a reference for the caller: its own, if these `uses` are its last."""
        if not self.claim(value, uses):
            buffers.retain(self.code, self.buffer(value))
        return self.buffer(value)

    def claim(self, value: SSAValue, uses: int = 1) -> bool:
        """Takes over the reference of `value` if these `uses` are its last."""
        root = self.program.lifetimes.root(value)
        is_last = root in self.dying and self.program.lifetimes.uses(self.op).get(root) == uses
        if is_last:
            self.dying.remove(root)
        return is_last

    def take_all(self, values: Iterable[SSAValue]) -> list[Lowered]:
        return [self.take(v) if is_buffer(v.type) else self.values[v] for v in values]

    def inherit(self) -> list[SSAValue]:
        """Takes the roots that die in this op, for a region that runs in its stead."""
        inherited, self.dying = self.dying, []
        return inherited

    def hand_over(
        self, values: Iterable[SSAValue], held: Iterable[SSAValue], keep: Collection[SSAValue] = ()
    ) -> list[Lowered]:
        """Leaves a block: `values` go on with a reference each, and `held` roots are dropped."""
        spare = [root for root in held if root not in keep]
        leaving = list(values)
        for value in leaving:
            if not is_buffer(value.type):
                continue
            if (root := self.program.lifetimes.root(value)) in spare:
                spare.remove(root)
            else:
                buffers.retain(self.code, self.buffer(value))
        self.release(spare)
        return [self.values[value] for value in leaving]

    def release(self, roots: Iterable[SSAValue]) -> None:
        for root in roots:
            buffers.release(self.code, self.buffer(root))

    # Blocks

    def run(
        self, block: Block, arguments: Sequence[Lowered] = (), inherited: Sequence[SSAValue] = ()
    ) -> list[Lowered]:
        """Emits a block and returns its terminator's operands."""
        held = self.run_body(block, arguments, inherited)
        return self.hand_over(terminator(block).operands, held)

    def run_body(
        self,
        block: Block,
        arguments: Sequence[Lowered],
        inherited: Sequence[SSAValue] = (),
        keep: Collection[SSAValue] = (),
    ) -> list[SSAValue]:
        """Emits all but the terminator, and returns the roots that are still held.

        The block is given the references of its arguments and of the `inherited` roots.
        Those in `keep` are needed after it.
        """
        lifetimes, outer = self.program.lifetimes, (self.op, self.dying)
        last_uses = lifetimes.last_uses(block)
        held: dict[SSAValue, None] = {}

        def hold(values: Iterable[SSAValue]) -> None:
            for value in values:
                if is_buffer(value.type) and lifetimes.root(value) is value:
                    if value in last_uses or value in keep:
                        held[value] = None
                    else:
                        self.release([value])

        self.values.update(zip(block.args, arguments, strict=True))
        hold([*inherited, *block.args])
        for op in list(block.ops)[:-1]:
            used = [root for root in lifetimes.uses(op) if root in held and root not in keep]
            self.op, self.dying = op, [root for root in used if last_uses[root] is op]
            for root in self.dying:
                del held[root]
            self._emit(op)
            self.release(self.dying)
            hold(op.results)
        self.op, self.dying = outer
        return list(held)

    def _emit(self, op: Operation) -> None:
        lowering = LOWERINGS.get(op.name) or LOWERINGS.get(op.name.partition(".")[0] + ".*")
        try:
            if lowering is None:
                raise Unsupported(UNKNOWN_OP)
            results = lowering(self, op) or ()
        except Unsupported as cause:
            raise unsupported(op, cause) from None
        if isinstance(results, Value | Buffer):
            results = [results]
        self.values.update(zip(op.results, results, strict=True))


UNKNOWN_OP = "native code has no such op; lower it with mlir-opt first, or use the MLIR output"


def unsupported(op: Operation, cause: Unsupported) -> InputError:
    return error_at(op, f"cannot be compiled: {cause}")


def terminator(block: Block) -> Operation:
    if block.last_op is None:
        raise Unsupported("a block is empty")
    return block.last_op
