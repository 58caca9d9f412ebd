"""From an `scf.forall` over the grid to the module that each PE runs."""

from xdsl.dialects import csl, csl_wrapper
from xdsl.dialects.builtin import IntegerType, Signedness, StringAttr
from xdsl.ir import Block, SSAValue

from tilesat.csl.ops import member_call
from tilesat.ir.builder import Builder
from tilesat.ir.forall import ForallOp

POSITION = "<layout>"


def new_wrapper(name: StringAttr, width: int, height: int, target: str) -> csl_wrapper.ModuleOp:
    """A module whose program is still to be written, before its terminator."""
    wrapper = csl_wrapper.ModuleOp(width, height, StringAttr(target))
    wrapper.program_name = name
    wrapper.layout_module.block.add_op(csl_wrapper.YieldOp([], []))
    return wrapper


def outline(forall: ForallOp, block: Block) -> None:
    """Move the body to `block`. A PE then asks for its coordinates wherever it uses them."""
    block.add_op(position := csl_wrapper.ImportOp(POSITION, {}))
    for variable, function in zip(
        forall.induction_variables, ("get_x_coord", "get_y_coord"), strict=True
    ):
        for user in [use.operation for use in variable.uses]:
            code = Builder()
            call = member_call(
                code, position.result, function, [], IntegerType(16, Signedness.UNSIGNED)
            )
            signed = csl.SignednessCastOp(call.results[0])
            value: SSAValue = code.add(signed).results[0]
            if value.type != user.results[0].type:
                value = code.value("arith.extsi", [value], user.results[0].type)
            user.results[0].replace_all_uses_with(value)
            code.replace(user)
    for op in list(forall.body.block.ops)[:-1]:
        op.detach()
        block.add_op(op)
