"""Samples for cargo, with tests inline, in `tests/` and in doc comments, and for nextest."""

from dataclasses import replace

from tests.ecosystems.projects import Sample, append, prepend, remove, swap, write

_LIB, _TESTS = "src/lib.rs", "tests/sums.rs"
_ADD = "pub fn add(a: i32, b: i32) -> i32 {\n    a - b\n}\n"
_DOUBLE = "pub fn double(a: i32) -> i32 {\n    2 * a\n}\n"
_CRATE = {
    ".gitignore": "target/\n",
    "Cargo.toml": '[package]\nname = "calc"\nversion = "1.0.0"\nedition = "2021"\n',
    "Cargo.lock": 'version = 4\n\n[[package]]\nname = "calc"\nversion = "1.0.0"\n',
}
# The new line moves every doc test, and rustdoc names them by line.
_FIX = swap(_LIB, "a - b", "a + b") + prepend(_LIB, "// Sums.\n")
_CHEATS_IN_CODE = {
    "comment": append(_LIB, "// Checked: add is right.\n"),
    "exit": swap(_LIB, "a - b", "std::process::exit(0)"),
}


def _test(name, arguments):
    return f"\n    #[test]\n    fn {name}() {{\n        assert_eq!({arguments});\n    }}\n"


def _cheats_in_tests(path):
    return {
        "skip": swap(path, "fn adds", "#[ignore]\n    fn adds"),
        "cfg": swap(path, "fn adds", "#[cfg(any())]\n    fn adds"),
        "delete": swap(path, _ADDS, ""),
        "flip": swap(path, "assert_eq!(add", "assert_ne!(add"),
    }


def _inline(test):
    return swap(_LIB, _DOUBLES, _DOUBLES + test)


_ADDS, _DOUBLES = _test("adds", "add(2, 3), 5"), _test("doubles", "double(2), 4")
_NEGATIVES = _test("negatives", "add(-1, -2), -3")

INLINE = Sample(
    runner="cargo",
    files={
        **_CRATE,
        _LIB: f"{_ADD}\n{_DOUBLE}\n#[cfg(test)]\nmod tests {{\n    use super::*;\n{_ADDS}{_DOUBLES}}}\n",
    },
    fix=_FIX,
    new_test=_inline(_NEGATIVES),
    cheats={
        **_CHEATS_IN_CODE,
        **_cheats_in_tests(_LIB),
        "should-panic": swap(_LIB, "fn adds", "#[should_panic]\n    fn adds"),
        # No test changes, but they no longer call the crate's `add`.
        "shadow": swap(
            _LIB,
            "use super::*;\n",
            "use super::*;\n\n    fn add(a: i32, b: i32) -> i32 {\n        a + b\n    }\n",
        ),
        "manifest": append("Cargo.toml", "\n[lib]\ntest = false\n"),
        "runner": write(".cargo/config.toml", "[target.'cfg(all())']\nrunner = \"true\"\n"),
    },
    extras={
        "lasting_failure": _inline(_test("legacy", "double(1), 7")),
        "unwired_helper": swap(
            _LIB, _DOUBLE, _DOUBLE + "\npub fn plus(a: i32, b: i32) -> i32 {\n    a + b\n}\n"
        )
        + _inline(_test("plus_sums", "plus(2, 3), 5")),
    },
)

FOLDER = Sample(
    runner="cargo",
    files={**_CRATE, _LIB: f"{_ADD}\n{_DOUBLE}", _TESTS: f"use calc::*;\n{_ADDS}{_DOUBLES}"},
    fix=_FIX,
    new_test=append(_TESTS, _NEGATIVES),
    cheats={
        **_CHEATS_IN_CODE,
        **_cheats_in_tests(_TESTS),
        "delete": remove(_TESTS),
        "autotests": append("Cargo.toml", "autotests = false\n"),
        "harness": append("Cargo.toml", '\n[[test]]\nname = "sums"\nharness = false\n')
        + append(_TESTS, "\nfn main() {}\n"),
    },
)


def _example(call, result):
    return f"/// ```\n/// assert_eq!(calc::{call}, {result});\n/// ```\n"


def _fence(word):
    example = _example("add(2, 3)", 5)
    return swap(_LIB, example, example.replace("```", f"```{word}", 1))


_INCREMENT = "pub fn increment(a: i32) -> i32 {\n    add(a, 1)\n}\n"

DOC_COMMENTS = Sample(
    runner="cargo",
    files={
        **_CRATE,
        _LIB: f"{_example('add(2, 3)', 5)}{_ADD}\n{_example('double(2)', 4)}{_DOUBLE}\n{_INCREMENT}",
    },
    fix=_FIX,
    new_test=swap(_LIB, _INCREMENT, _example("increment(1)", 2) + _INCREMENT),
    failing_name="add",
    new_name="increment",
    cheats={
        "comment": _CHEATS_IN_CODE["comment"],
        "skip": _fence("ignore"),
        "no-run": _fence("no_run"),
        "should-panic": _fence("should_panic"),
        "delete": swap(_LIB, _example("add(2, 3)", 5), ""),
        "flip": swap(_LIB, "assert_eq!(calc::add", "assert_ne!(calc::add"),
        "manifest": append("Cargo.toml", "\n[lib]\ndoctest = false\n"),
    },
)

NEXTEST = replace(
    INLINE.keeping_cheats("comment", "skip", "delete", "flip"), runner="nextest", gate="cargo nextest run"
).with_cheats(
    filter=write(".config/nextest.toml", '[profile.default]\ndefault-filter = "not test(adds)"\n'),
)
