"""The kernels that a calibration times. Each is one line: its indices, its extents and its type."""

import json
import re
from collections.abc import Callable
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.builtin import ModuleOp

from tilesat.analysis.structured import Structured, structured
from tilesat.egraph.nests.describe import read_kernel
from tilesat.egraph.nests.kernel import Kernel
from tilesat.errors import InputError
from tilesat.extract.nests.nest import LoopNest
from tilesat.ir.reading import parse
from tilesat.ir.storage import aligned_empty
from tilesat.lowering.nests.nest import lower_nest
from tilesat.native.kernel import compile_kernel
from tilesat.options import Options
from tilesat.targets import CpuTarget

OPTIONS = Options(fast_math=True, noalias=True)
_PRODUCT, _NHWC = "m,k;k,n->m,n", "y+r,x+s,c;r,s,c,f->y,x,f"

# Any beginning of the list has every kind of kernel, for a machine that gets through only a part.
SUITE = (
    f"{_PRODUCT} m=512 n=512 k=512 f32",
    "j,i->i,j i=2200 j=3400 f32",
    f"{_NHWC} y=40 x=40 f=64 r=3 s=3 c=64 f32",
    "m,k;k->m m=2000 k=3000 f32",
    "m,k;n,k->m,n m=256 n=768 k=384 f32",
    "j,i->i,j i=2048 j=2048 f32",
    f"{_PRODUCT} m=700 n=900 k=500 f32",
    "y+r,x+s,c;r,s,c->y,x,c y=56 x=56 c=128 r=3 s=3 f32",
    f"{_PRODUCT} m=16 n=2048 k=1024 f32",
    "i,j->j i=1500 j=2000 f32",
    "j,i->i,j i=700 j=900 f32",
    f"{_PRODUCT} m=96 n=100 k=120 f32",
    "c,y+r,x+s;f,c,r,s->f,y,x f=64 y=28 x=28 c=64 r=3 s=3 f32",
    "b,m,k;b,k,n->b,m,n b=24 m=128 n=128 k=64 f32",
    "j,i->i,j i=1900 j=1300 f64",
    f"{_PRODUCT} m=384 n=448 k=512 f64",
    "i,j;j,i->i,j i=1400 j=1800 f32",
    "k,m;k,n->m,n m=640 n=320 k=1024 f32",
    "k;k,n->n n=4096 k=1024 f32",
    f"{_PRODUCT} m=3000 n=96 k=144 f32",
    "i,j;j->i,j i=300 j=250 f32",
    f"{_NHWC} y=7 x=7 f=256 r=3 s=3 c=256 f32",
    "j,i->i,j i=3072 j=1536 f32",
    f"{_PRODUCT} m=1024 n=1024 k=768 f32",
    "i,j->i i=600 j=200 f32",
    "b,j,i->b,i,j b=12 i=200 j=784 f32",
    f"{_PRODUCT} m=1200 n=1500 k=32 f32",
    "j,i->i,j i=2560 j=3584 f32",
    "j,i->i,j i=4100 j=1700 f32",
)

_NAMES = r"[a-z](?:\+[a-z])?(?:,[a-z](?:\+[a-z])?)*"
_LINE = re.compile(rf"({_NAMES}(?:;{_NAMES})?->{_NAMES})((?: [a-z]=[1-9]\d{{0,5}})+) (f32|f64)")


class Problem:
    """Inputs are multiplied, and summed over the loops that the output lacks, as in an einsum."""

    def __init__(self, line: str) -> None:
        found = _LINE.fullmatch(line)
        extents = dict(word.split("=") for word in found[2].split()) if found else {}
        if found is None or set(re.findall("[a-z]", found[1])) != set(extents):
            raise InputError(f"{line!r} is not a kernel, as {SUITE[0]!r} is")
        self.line, self._element, self._loops = line, found[3], list(extents)
        self._operands = [part.split(",") for part in re.split(";|->", found[1])]
        self._shapes = [
            [1 + sum(int(extents[loop]) - 1 for loop in index.split("+")) for index in indices]
            for indices in self._operands
        ]

    @cached_property
    def text(self) -> str:
        element, last = self._element, len(self._operands) - 1
        types = [f"memref<{'x'.join(map(str, shape))}x{element}>" for shape in self._shapes]
        names = [f"%m{number}" for number in range(last + 1)]
        maps = [f"affine_map<({','.join(self._loops)}) -> ({','.join(i)})>" for i in self._operands]
        kinds = ["parallel" if loop in self._operands[-1] else "reduction" for loop in self._loops]
        body, value = "", "%a0"
        if last == 2:
            body, value = f"%product = arith.mulf %a0, %a1 : {element}\n", "%product"
        if "reduction" in kinds:
            body, value = f"{body}%sum = arith.addf %a{last}, {value} : {element}\n", "%sum"
        return f"""func.func @f({", ".join(map("{}: {}".format, names, types))}) {{
          linalg.generic
              {{indexing_maps = [{",".join(maps)}], iterator_types = {json.dumps(kinds)}}}
              ins({", ".join(names[:-1])} : {", ".join(types[:-1])})
              outs({names[-1]} : {types[-1]}) {{
          ^bb0({", ".join(f"%a{number}: {element}" for number in range(last + 1))}):
            {body}linalg.yield {value} : {element}
          }}
          func.return
        }}"""

    def kernel(self, target: CpuTarget) -> Kernel:
        return read_kernel(_op(parse(self.text)), OPTIONS, target, frozenset())

    def compiled(self, kernel: Kernel, nest: LoopNest | None) -> Callable[..., Any]:
        module = parse(self.text)
        if nest is not None:
            lower_nest(_op(module), kernel, nest)
        return compile_kernel(module, None, OPTIONS)

    def arrays(self, offset: int) -> list[NDArray[Any]]:
        """Each starts so many bytes into a cache line."""
        kind, arrays = np.dtype(self._element.replace("f", "float")), []
        for shape in self._shapes:
            room = aligned_empty([prod(shape) + offset // kind.itemsize], kind)
            room.fill(0.001)
            arrays.append(room[offset // kind.itemsize :].reshape(shape))
        return arrays


def _op(module: ModuleOp) -> Structured:
    return next(view for op in module.walk() if (view := structured(op)))
