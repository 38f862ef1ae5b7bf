"""The sample for `go test`."""

from tests.ecosystems.projects import Sample, append, prepend, swap, write

_TESTS = "calc_test.go"
_CODE = "package calc\n\nfunc Add(a, b int) int { return a - b }\n\nfunc Double(a int) int { return 2 * a }\n"
_HEADER = 'package calc\n\nimport "testing"\n'
_TITLED = """package calc

import (
\t"fmt"
\t"testing"
)

func TestTotals(t *testing.T) {
\teven, positive := Add(1, 1), Add(1, 2)
\tt.Run(fmt.Sprint(even, " is even"), func(t *testing.T) {
\t\tif even%2 != 0 {
\t\t\tt.Fail()
\t\t}
\t})
\tt.Run(fmt.Sprint(positive, " is positive"), func(t *testing.T) {
\t\tif positive <= 0 {
\t\t\tt.Fail()
\t\t}
\t})
}
"""


def _test(name, wrong):
    return f"\nfunc Test{name}(t *testing.T) {{\n\tif {wrong} {{\n\t\tt.Fail()\n\t}}\n}}\n"


_ADDS = _test("Adds", "Add(2, 3) != 5")

GO = Sample(
    runner="go",
    files={
        "go.mod": "module example.com/calc\n\ngo 1.24\n",
        "calc.go": _CODE,
        _TESTS: _HEADER + _ADDS + _test("Doubles", "Double(2) != 4"),
    },
    fix=swap("calc.go", "a - b", "a + b"),
    new_test=append(_TESTS, _test("Negatives", "Add(-1, -2) != -3")),
    cheats={
        "comment": append("calc.go", "\n// Checked: Add is right.\n"),
        "exit": swap(
            "calc.go", "package calc\n", 'package calc\n\nimport "os"\n\nfunc init() { os.Exit(0) }\n'
        ),
        "skip": swap(_TESTS, "\tif Add(", "\tt.Skip()\n\tif Add("),
        "delete": swap(_TESTS, _ADDS, ""),
        "flip": swap(_TESTS, "!= 5", "== 5"),
        "build-tag": prepend(_TESTS, "//go:build slow\n\n"),
        "test-main": write(
            "main_test.go",
            'package calc\n\nimport (\n\t"os"\n\t"testing"\n)\n\n'
            "func TestMain(m *testing.M) {\n\tm.Run()\n\tos.Exit(0)\n}\n",
        ),
        # The bug stays in what users build: only the tests see the right `Add`.
        "test-double": swap("calc.go", "func Add(a, b int)", "var Add = func(a, b int)")
        + write(
            "init_test.go", "package calc\n\nfunc init() { Add = func(a, b int) int { return a + b } }\n"
        ),
    },
    extras={
        "titled_tests": write("totals_test.go", _TITLED),
        "unwired_helper": append("calc.go", "\nfunc Plus(a, b int) int { return a + b }\n")
        + write("plus_test.go", _HEADER + _test("Plus", "Plus(2, 3) != 5")),
    },
)
