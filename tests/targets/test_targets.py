import json

import pytest

from tilesat.errors import InputError
from tilesat.options import Options
from tilesat.targets import BUILT_IN, cpu_target
from tilesat.targets.host import describe_host, linux_caches


def load(folder, contents, encoding="utf-8"):
    path = folder / "mine.json"
    path.write_text(contents if isinstance(contents, str) else json.dumps(contents), encoding)
    return cpu_target(Options(target=str(path)))


@pytest.mark.parametrize("name", ["cpu", *BUILT_IN])
def test_a_description_is_a_target_file(name, tmp_path):
    target = cpu_target(Options(target=name))
    assert load(tmp_path, target.to_json()) == target


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_changes_only_what_it_names(encoding, tmp_path):
    contents = {"format": 1, "base": "neon", "registers": 24, "caches": [{}, {"size": 2**18}]}
    target, neon = load(tmp_path, contents, encoding), BUILT_IN["neon"]
    assert (target.name, target.registers, target.vector_bytes) == ("mine", 24, 16)
    assert [cache.size for cache in target.caches] == [neon.caches[0].size, 2**18]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ('{\n"format": 1,,}', r"mine.json:2: a target file is JSON"),
        ([], 'has "format": 2'),
        ({"format": 3}, "has format 3, and this tilesat reads formats 1 to 2"),
        ({"format": 1, "base": "avx3"}, "unknown base 'avx3'; did you mean 'avx2'"),
        ({"format": 1, "regsters": 8}, "did you mean 'registers'"),
        ({"format": 1, "registers": 0}, '"registers" must be a positive whole number'),
        ({"format": 1, "registers": True}, "not true"),
        ({"format": 1, "fma": 1}, "true or false"),
        ({"format": 1, "vector_bytes": 24}, "a power of two"),
        ('{"format": 1, "memory_latency": NaN}', "a positive number"),
        ({"format": 1, "caches": [32768]}, "a list of 1 to 4 objects"),
        ({"format": 1, "caches": [{"size": "32K"}]}, '"size" must be'),
        ({"format": 1, "caches": [{"size": 2**20}, {"size": 2**10}]}, "from the smallest"),
    ],
)
def test_a_bad_file_is_refused_with_its_name(contents, message, tmp_path):
    with pytest.raises(InputError, match=message) as raised:
        load(tmp_path, contents)
    assert "mine.json" in str(raised.value)


def test_a_whole_number_may_have_a_point(tmp_path):
    target = load(tmp_path, '{"format": 1.0, "caches": [{"size": 49152.0, "latency": 5.0}]}')
    assert repr((target.caches[0].size, target.caches[0].latency)) == "(49152, 5.0)"


def test_an_unknown_name_or_a_missing_file():
    with pytest.raises(InputError, match="did you mean 'avx512'"):
        cpu_target(Options(target="avx-512"))
    with pytest.raises(InputError, match=r"nowhere\.json: cannot read it"):
        cpu_target(Options(target="nowhere.json"))


@pytest.mark.parametrize(
    ("machine", "core", "features", "unit"),
    [
        ("x86_64", "znver5", ["avx2", "fma", "avx512f"], (64, 32, True)),
        ("AMD64", "haswell", ["avx2", "fma"], (32, 16, True)),
        ("x86_64", "generic", [], (16, 16, False)),
        ("arm64", "apple-m2", [], (16, 32, True)),
        ("riscv64", "generic", [], (16, 16, False)),
    ],
)
def test_a_host_that_tells_nothing_of_its_caches(machine, core, features, unit):
    target = describe_host(machine, core, features, {})
    assert (target.vector_bytes, target.registers, target.fma) == unit
    assert len(target.caches) == 3


def list_caches(root, core, *entries):
    for number, entry in enumerate(entries):
        (folder := root / f"cpu{core}/cache/index{number}").mkdir(parents=True)
        for name, value in zip(
            ("type", "level", "size", "ways_of_associativity"), entry, strict=False
        ):
            (folder / name).write_text(f"{value}\n")


def test_caches_are_those_of_the_cores_that_we_may_run_on(tmp_path):
    list_caches(tmp_path, 0, ("Data", 1, "16K", 4))
    list_caches(
        tmp_path,
        1,
        ("Data", 1, "48K", 12),
        ("Instruction", 1, "32K", 8),
        ("Unified", 2, "2M", 0),
        (),
    )
    list_caches(tmp_path, 2, ("Data", 1, "64K", 8), ("Unified", 2, "4M", 16))
    target = describe_host("aarch64", "generic", [], linux_caches({1, 2}, tmp_path))
    assert [(cache.size, cache.ways) for cache in target.caches] == [(49152, 12), (2**21, 8)]


def test_a_level_without_a_size_keeps_its_built_in_one(tmp_path):
    list_caches(tmp_path, 0, ("Data", 1, "48K", 12), ("Unified", 2), ("Unified", 3, "", 16))
    target = describe_host("x86_64", "generic", ["avx2"], linux_caches({0}, tmp_path))
    assert target.caches[1:] == BUILT_IN["avx2"].caches[1:]


def test_a_core_is_known_by_its_features_and_not_its_name():
    zen4 = ["avx2", "fma", "sse4a", "sha", "clwb", "avx512f"]
    assert describe_host("x86_64", "generic", zen4, {}).fma_ports == 1
    for newer in ("movdiri", "avx512vp2intersect"):
        assert describe_host("x86_64", "generic", [*zen4, newer], {}).fma_ports == 2
    assert describe_host("x86_64", "znver4", ["avx2", "fma"], {}).fma_ports == 2
