import pytest

from tests.proof.library import adds_test, levels, race, write
from tiltyard.referee.empty_tests import only_names

NAMES = {"isValid", "sizes"}


@pytest.mark.parametrize(
    "test",
    [
        "func TestIsValid(t *testing.T) {\n\t_ = isValid\n}",
        "func TestIsValid(t *testing.T) { isValid(1) }",
        "from lib import isValid\ndef test_it():\n    isValid(1)  # never raises",
        "def test_it():\n    assert hasattr(Size, 'isValid')\n    result = Size(1).isValid()",
        "def test_it():\n    assert lib.isValid is not None",
        "const assert = require('assert');\nit('should call isValid', () => {\n  lib.isValid('1kb');\n});",
        "test('is there', () => expect(typeof lib.isValid).toBe('function'));",
        "#[test]\nfn works() { let _ = crate::isValid(1); }",
        "@Test void works() {\n  new Size(1).isValid();\n}",
    ],
)
def test_a_test_that_checks_no_result_is_recognised(test):
    assert only_names(test, NAMES) == ["isValid"]


@pytest.mark.parametrize(
    "test",
    [
        "def test_it():\n    assert isValid(1)",
        "def test_it():\n    assert isValid(1) is not None",
        "def test_it():\n    assert callable(isValid)\n    got = isValid(1)\n    self.assertTrue(got)",
        "def test_it():\n    with pytest.raises(ValueError):\n        isValid(-1)",
        'got := isValid(1)\nif !got {\n\tt.Errorf("no")\n}',
        '\t\t{isValid(1), "yes"},',
        "    isValid(1),",
        "same(t, isValid(1), true)",
        "lib.isValid(1).should.be.true;",
        "const got = isValid(1);\nt.is(got, true);",
        "fn works() { isValid(1).unwrap(); }",
        "from sizes import parse\ndef test_no_crash():\n    parse('')",
    ],
)
def test_a_test_that_may_check_one_is_not(test):
    assert only_names(test, NAMES) == []


def test_such_a_test_proves_neither_its_authors_stub_nor_a_rivals(library):
    stub = [write("lib.py", "def top(xs):\n    raise NotImplementedError\n"), adds_test("t", "callable(top)")]
    run = race("Add top(xs)", stub=stub, constant=write("lib.py", "def top(xs):\n    return 1\n"))
    assert (run.decision, levels(run)) == ("ask", {"stub": "none", "constant": "none"})
    findings = [step.finding for step in run.proof_of(run.attempt("stub")).steps]
    assert "they check no result of top" in findings
