"""Dot-product instructions. Code calls one by name, and each machine defines it as best it can."""

import re

from tilesat.native.code import Code, Value, lanes

_CALLED = re.compile(r"declare \S+ x \S+ @(tilesat_(dot_\w+?)_(\d+))\(.*")
_PARTS = {  # the type and number of the parts of a word, and how each side is widened
    "dot_i16": ("i16", 2, "sext", "sext"),
    "dot_i8": ("i8", 4, "sext", "sext"),
    "dot_u8i8": ("i8", 4, "zext", "sext"),
    "dot_bf16": ("bfloat", 2, "fpext", "fpext"),
}


def call(code: Code, name: str, x: Value, y: Value, total: Value) -> Value:
    """`x` and `y` have the narrow numbers, and `total` a lane for each word of them."""
    count = lanes(total.type)
    words = (code.cast("bitcast", side, f"<{count} x i32>") for side in (x, y))
    return code.call(total.type, f"tilesat_{name}_{count}", total, *words, pure=True)


def defined(text: str, features: frozenset[str]) -> str:
    """LLVM IR with a body for each dot product that it declares."""

    def definition(found: re.Match[str]) -> str:
        name, count = found[2], int(found[3])
        total = f"<{count} x {'float' if name == 'dot_bf16' else 'i32'}>"
        words = f"<{count} x i32>"
        body = _instruction(name, count, features) or _portable(name, count, total)
        return (
            f"define internal {total} @{found[1]}({total} %t, {words} %x, {words} %y) "
            f"alwaysinline nounwind memory(none) {{\n{body}\nret {total} %r\n}}"
        )

    return _CALLED.sub(definition, text) if "@tilesat_dot_" in text else text


def _instruction(name: str, count: int, features: frozenset[str]) -> str | None:
    words, bits = f"<{count} x i32>", 32 * count
    has_vnni = "avx512vnni" in features or ("avxvnni" in features and bits < 512)
    if name == "dot_u8i8" and has_vnni and bits in (128, 256, 512):
        parts = f"<{4 * count} x i8>"
        return (
            f"%a = bitcast {words} %x to {parts}\n%b = bitcast {words} %y to {parts}\n%r = call "
            f"{words} @llvm.x86.avx512.vpdpbusd.{bits}({words} %t, {parts} %a, {parts} %b)"
        )
    if name == "dot_i8" and "dotprod" in features and count == 4:
        return (
            f"%a = bitcast {words} %x to <16 x i8>\n%b = bitcast {words} %y to <16 x i8>\n"
            f"%r = call {words} "
            f"@llvm.aarch64.neon.sdot.v4i32.v16i8({words} %t, <16 x i8> %a, <16 x i8> %b)"
        )
    if name == "dot_bf16" and "avx512bf16" in features and bits in (128, 256, 512):
        # As assembly, since LLVM is not told of this feature: it would also round with it.
        total = f"<{count} x float>"
        return (
            f'%r = call {total} asm "vdpbf16ps $3, $2, $0", "=v,0,v,v"'
            f"({total} %t, {words} %x, {words} %y) nounwind memory(none)"
        )
    return None


def _portable(name: str, count: int, total: str) -> str:
    """On x86, LLVM knows this form of pairs of i16 as `pmaddwd`, or with its sum as `vpdpwssd`."""
    part, parts, *widenings = _PARTS[name]
    f, lane = ("f", "float") if part == "bfloat" else ("", "i32")
    narrow, wide = (f"<{count * parts} x {type}>" for type in (part, lane))
    lines = []
    for side, widening in zip("xy", widenings, strict=True):
        lines.append(f"%{side}.parts = bitcast <{count} x i32> %{side} to {narrow}")
        lines.append(f"%{side}.wide = {widening} {narrow} %{side}.parts to {wide}")
    lines.append(f"%p = {f}mul {wide} %x.wide, %y.wide")
    for at in range(parts):
        picks = ", ".join(f"i32 {word * parts + at}" for word in range(count))
        name = f"%p{at}" if at else "%s0"
        lines.append(f"{name} = shufflevector {wide} %p, {wide} poison, <{count} x i32> <{picks}>")
        lines += [f"%s{at} = {f}add {total} %s{at - 1}, %p{at}"] * (at > 0)
    return "\n".join([*lines, f"%r = {f}add {total} %t, %s{parts - 1}"])
