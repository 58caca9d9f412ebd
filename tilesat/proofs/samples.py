"""Arguments to test a rule on: the values at which rules go wrong, and random ones."""

import math
from random import Random

from xdsl.dialects.builtin import AnyFloat, IndexType, ShapedType
from xdsl.ir import Attribute

from tilesat.ir.shapes import element_type
from tilesat.proofs.claims import Claim
from tilesat.rules.literals import literal_bits
from tilesat.smt.values import Scalar, from_bits, from_float, sort_of

_SPECIAL = (0.0, -0.0, 1.0, -1.0, 2.0, 0.5, math.inf, -math.inf, math.nan)


class Sampler:
    def __init__(self, claim: Claim, random: Random) -> None:
        self._random, self._is_approximate = random, claim.is_approximate
        self._has_arrays = any(isinstance(type, ShapedType) for type in claim.before.arg_types)
        self._constants: dict[Attribute, list[int]] = {}
        for op in claim.ops:
            if (bits := literal_bits(op)) is not None:
                self._constants.setdefault(element_type(op.results[0].type), []).append(bits)

    def scalar(self, type: Attribute, is_tame: bool) -> Scalar:
        """A tame value is small, which suits sizes and bounds and makes a readable refutation."""
        random, sort = self._random, sort_of(type)
        if isinstance(type, AnyFloat):
            if is_tame:
                return from_float(random.randint(-12, 12) / 4 or 1.0, sort)
            if self._is_approximate or random.random() < 0.3:
                return from_float(
                    random.uniform(-4, 4) if random.random() < 0.5 else random.uniform(0, 4), sort
                )
            if random.random() < 0.5:
                return from_float(random.choice(_SPECIAL), sort)
            width = type.bitwidth
            edges = [1, 1 << sort.sbits() - 1, (1 << width - 1) - (1 << sort.sbits() - 1) - 1]
        elif isinstance(type, IndexType) and self._has_arrays and random.random() < 0.8:
            return from_bits(random.randint(0, 3), type)  # most others are out of bounds
        elif is_tame:
            return from_bits(random.randint(-3, 9), type)
        else:
            width = sort.size()
            edges = [0, -1, 1 << width - 1, 1 << random.randrange(width), random.randrange(width)]
        if random.random() < 0.3:
            return from_bits(random.getrandbits(width), type)
        near = random.choice([*edges, *self._constants.get(type, ())])
        return from_bits(near + random.choice((0, 0, 1, -1)), type)
