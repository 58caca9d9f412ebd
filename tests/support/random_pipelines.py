"""Random programs for raising and fusion. Many have dependences that forbid both."""

from tests.support.tensors import generic


def random_pipeline(rng):
    """A few linalg ops on matrices and vectors in @f, all on tensors or all on memrefs."""
    kind = rng.choice(["tensor", "tensor", "memref"])
    rows, columns = rng.choice([(16, 16), (19, 19), (24, 24), (35, 12), (22, 31)])
    sizes = {"i": "?" if rng.random() < 0.2 else rows, "j": columns}

    def type_of(axes):
        return f"{kind}<{''.join(f'{sizes[axis]}x' for axis in axes)}f32>"

    arrays = {f"%a{n}": axes for n, axes in enumerate(["ij", "ij", "ij", "ji", "i", "i", "j"])}
    signature = ", ".join(f"{name}: {type_of(axes)}" for name, axes in arrays.items())
    lines, made = [], []

    def pick(choices):
        recent = [name for name in made[-2:] if name in choices]
        return rng.choice(recent if recent and rng.random() < 0.7 else choices)

    def operand(name, may_flip=False):
        axes = arrays[name]
        if may_flip and sizes["i"] == sizes["j"] and rng.random() < 0.15:
            return name, type_of(axes), ", ".join(axes.translate(str.maketrans("ij", "ji")))
        return name, type_of(axes), ", ".join(axes)

    for step in range(rng.randint(2, 6)):
        axes = rng.choice(["ij", "ij", "ij", "ij", "ji", "i", "i", "j"])
        out = pick([name for name in arrays if arrays[name] == axes])
        others = [name for name in arrays if kind == "tensor" or name != out]
        ins = [pick(others) for _ in range(rng.choice([0, 1, 1, 2]))]
        is_vector = len(axes) == 1 and all(arrays[name] == axes for name in ins)
        if len(axes) == 1 and not is_vector:
            ins.append(pick([name for name in others if len(arrays[name]) == 2]))
        reads_output = rng.random() < 0.4 or (len(axes) == 1 and not is_vector)
        body = _arithmetic(rng, len(ins) + reads_output, 1 if is_vector else 2)
        operands = [operand(name, may_flip=not is_vector) for name in ins], [operand(out)]
        if is_vector:
            operands = [[(name, type_, "i") for name, type_, _ in each] for each in operands]
        kinds = "p" if is_vector else "".join("p" if axis in axes else "r" for axis in "ij")
        result = f"%t{step}" if kind == "tensor" else ""
        lines.append(generic(result, *operands, body, kinds))
        arrays[result or out] = axes
        made.append(result or out)
    returned = [name for name in made if name == made[-1] or rng.random() < 0.2]
    returned = returned if kind == "tensor" else []
    types = ", ".join(type_of(arrays[name]) for name in returned)
    end = f"return {', '.join(returned)} : {types}" if returned else "return"
    return f"func.func @f({signature}, %s: f32) -> ({types}) {{\n{''.join(lines)}{end}\n}}"


def _arithmetic(rng, count, rank):
    lines, value = [], "%s"
    if rng.random() < 0.25:
        lines.append(f"%n = linalg.index {rng.randrange(rank)} : index")
        lines.append("%w = arith.index_cast %n : index to i32\n%y = arith.sitofp %w : i32 to f32")
        value = "%y"
    for number in range(count):
        op = rng.choice(["addf", "subf", "subf", "mulf", "maximumf"])
        lines.append(f"%y{number} = arith.{op} %x{number}, {value} : f32")
        value = f"%y{number}"
    return "\n".join([*lines, f"linalg.yield {value} : f32"])


class RandomNest:
    """`text` is a loop nest in @f(%A, %B, %C, %D, %u, %v, %flat, %n), for any %n up to 34."""

    def __init__(self, rng):
        self._rng, self._lines, self._count = rng, [], 0
        self._wild = rng.choice([0.0, 0.0, 0.1])  # how often an access ignores the usual pattern
        self._shapes = {"%A": "40x40", "%B": "40x40", "%C": "40x40", "%D": "40x40"}
        self._shapes |= {"%u": "40", "%v": "40", "%flat": "1700"}
        self._written = rng.sample(list(self._shapes), 4)
        self._usual = {}
        result = self._loop([], [], rng.random() < 0.15)
        signature = ", ".join(f"{name}: memref<{s}xf32>" for name, s in self._shapes.items())
        constants = [f"%c{n} = arith.constant {n} : index" for n in (0, 1, 2, 3, 33, 36, 40)]
        head = f"func.func @f({signature}, %n: index, %s: f32) -> f32 {{"
        end = f"return {result or '%s'} : f32\n}}"
        self.text = "\n".join([head, *constants, *self._lines, end])

    def _emit(self, text):
        self._count += 1
        self._lines.append(f"%r{self._count} = {text}")
        return f"%r{self._count}"

    def _loop(self, variables, values, carries, init="%s"):
        rng, self._count = self._rng, self._count + 1
        variable, carried, result = (f"%{letter}{self._count}" for letter in "ikl")
        bounds = rng.choice(["%c0 to %c36", "%c1 to %c36", "%c2 to %c33", "%c0 to %n", "%c1 to %n"])
        step = "%c3" if rng.random() < 0.05 else "%c1"
        head = f"scf.for {variable} = {bounds} step {step}"
        if carries:
            head = f"{result} = {head} iter_args({carried} = {init}) -> f32"
        self._lines.append(f"{head} {{")
        variables, values = [*variables, variable], list(values)
        is_innermost = len(variables) == 3 or (len(variables) == 2 and rng.random() < 0.5)
        if carries and not is_innermost and rng.random() < 0.6:
            last = self._loop(variables, values, True, carried)
        else:
            self._statements(variables, values, is_innermost, carries)
            if carries:
                last = self._emit(f"arith.subf {carried}, {self._value(variables, values)} : f32")
        self._lines.append(f"scf.yield {last} : f32\n}}" if carries else "}")
        return result if carries else None

    def _statements(self, variables, values, is_innermost, carries):
        rng = self._rng
        kinds = rng.choice([["store"], ["store"], ["store", "store"]])
        if not is_innermost:
            kinds = [rng.choice(["loop", "reduce"])]
            kinds += rng.choices(["store", "load", "loop", "reduce"], k=rng.choice([0, 0, 1, 2]))
            rng.shuffle(kinds)
        for kind in [] if carries and is_innermost and rng.random() < 0.8 else kinds:
            if kind == "load":
                values.append(self._value(variables, values))
            elif kind == "loop":
                self._loop(variables, values, False)
            else:
                self._update(variables, values, kind == "reduce")

    def _update(self, variables, values, by_a_loop):
        rng = self._rng
        cell = self._cell(rng.choice(self._written), variables)
        start = self._emit(f"memref.load {cell}") if rng.random() < 0.8 else "%s"
        if by_a_loop:
            value = self._loop(variables, values, True, start)
        if not by_a_loop or rng.random() < 0.3:
            term = value if by_a_loop else self._value(variables, values)
            value = self._emit(f"arith.subf {term}, {start} : f32")
        if not by_a_loop or rng.random() < 0.9:
            self._lines.append(f"memref.store {value}, {cell}")
        values.append(value)

    def _value(self, variables, values):
        rng = self._rng
        if rng.random() < 0.1:
            whole = self._emit(f"arith.index_cast {rng.choice(variables)} : index to i32")
            return self._emit(f"arith.sitofp {whole} : i32 to f32")
        names = [name for name in self._shapes if name not in self._written or rng.random() < 0.15]
        value = self._emit(f"memref.load {self._cell(rng.choice(names), variables)}")
        if values and rng.random() < 0.5:
            return self._emit(f"arith.addf {value}, {rng.choice(values)} : f32")
        return value

    def _cell(self, name, variables):
        """A written array is mostly indexed in one way, so that the nest often can be raised."""
        rng, rank = self._rng, 1 if self._shapes[name] == "40" else 2
        depths = rng.choice([(0, 1), (0, 1), (0, 2), (1, 0), (1, 2), (2, 1)])
        shifts = [rng.choice([0, 0, 0, 1, 2]) for _ in depths]
        if name in self._written and rng.random() >= self._wild:
            usual = (rng.choice([(0, 1), (0, 1), depths]), shifts)
            depths, shifts = self._usual.setdefault(name, usual)
        indices = []
        for depth, shift in list(zip(depths, shifts, strict=True))[:rank]:
            index = variables[depth] if depth < len(variables) else rng.choice(["%c0", "%c3"])
            indices.append(self._emit(f"arith.addi {index}, %c{shift} : index") if shift else index)
        if name == "%flat":
            row = self._emit(
                f"arith.muli {indices[0]}, {rng.choice(['%c40'] * 5 + ['%c3'])} : index"
            )
            indices = [self._emit(f"arith.addi {row}, {indices[1]} : index")]
        return f"{name}[{', '.join(indices)}] : memref<{self._shapes[name]}xf32>"
