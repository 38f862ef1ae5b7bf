import difflib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiltyard import TiltyardError, agreement
from tiltyard.models.families import may_be_one_model
from tiltyard.referee.proof import MUCH_THE_SAME


def diff(path, before, after, *, git=True):
    old = f"a/{path}" if before else "/dev/null"
    lines = difflib.unified_diff(before.splitlines(True), after.splitlines(True), old, f"b/{path}")
    return f"diff --git a/{path} b/{path}\n" * git + "".join(lines)


BRACES = "int add(int a, int b) {\n    return a - b;\n}\n"
LANGUAGES = {
    "calc.py": ("def add(a, b):\n    return a - b\n", "# {}"),
    "calc.rb": ("def add(a, b)\n  return a - b\nend\n", "# {}"),
    "calc.sh": ("add() {\n  echo $((a - b))\n}\n", "# {}"),
    "calc.js": ("function add(a, b) {\n  return a - b;\n}\n", "// {}"),
    "calc.go": ("func Add(a, b int) int {\n\treturn a - b\n}\n", "// {}"),
    "calc.rs": ("fn add(a: i32, b: i32) -> i32 {\n    a - b\n}\n", "/// {}"),
    "Calc.java": (BRACES, "/*\n * {}\n */"),
    "calc.c": (BRACES, "/* {} */"),
    "calc.sql": ("SELECT\n  a - b\nFROM t;\n", "-- {}"),
    "calc.lua": ("function add(a, b)\n  return a - b\nend\n", "-- {}"),
}
SOURCE = LANGUAGES["calc.py"][0]
FIX = diff("calc.py", SOURCE, SOURCE.replace("a - b", "a + b"))


@pytest.mark.parametrize("path", LANGUAGES)
def test_comments_and_layout_are_ignored_and_the_operator_is_not(path):
    source, comment = LANGUAGES[path]
    remark = comment.format("It's a sum (of two).") + "\n"
    fix = diff(path, source, source.replace("a - b", "a + b"))
    assert agreement(fix, diff(path, source, remark + source.replace("a - b", "a+b") + "\n")) == 1
    assert agreement(fix, diff(path, source, source.replace("a - b", "a * b"))) < MUCH_THE_SAME
    only_a_comment = diff(path, source, remark + source)
    assert agreement(only_a_comment, only_a_comment) == 0


NEW_FUNCTIONS = {
    "size.py": ("def is_valid(size: str, strict: bool = False) -> bool:\n    return BODY\n", "True"),
    "size.js": (
        "module.exports.isValid = isValid;\nfunction isValid(size, options) {\n  return BODY;\n}\n",
        "true",
    ),
    "size.cjs": ("exports.isValid = function (size, options) { return BODY; };\n", "true"),
    "size.ts": ("export const isValid = (size: string, strict?: boolean): boolean => BODY;\n", "true"),
    "size.go": ("func (u *Units) IsValid(size string, strict bool) bool {\n\treturn BODY\n}\n", "true"),
    "size.rs": ("pub(crate) fn is_valid(size: &str, strict: bool) -> bool {\n    BODY\n}\n", "true"),
    "Size.java": ("public static boolean isValid(String size, int most) {\n    return BODY;\n}\n", "true"),
    "Size.kt": ("fun isValid(size: String, strict: Boolean): Boolean {\n    return BODY\n}\n", "true"),
    "size.c": ("static int\nis_valid(const char *size, size_t most)\n{\n    return BODY;\n}\n", "1"),
    "size.h": ("int is_valid(const char *size, size_t most);\n#define VALID BODY\n", "1"),
    "size.cpp": ("bool Units::isValid(const std::string &size, int most) const { return BODY; }\n", "true"),
    "Size.cs": ("internal bool IsValid(string size, int most = 0) => BODY;\n", "true"),
    "Units.java": (
        "@Override\nboolean isValid(String size) throws IOException {\n  return BODY;\n}\n",
        "true",
    ),
    "units.ts": (
        "async isValid(size: string, { strict }: Options): Promise<boolean> { return BODY }\n",
        "true",
    ),
    "units.js": ("Units.prototype.isValid = function (size, options) {\n  return BODY;\n};\n", "true"),
    "field.js": ("isValid: (size, strict, options) => BODY,\n", "true"),
    "size.sh": ("is_valid_size_in_units() {\n  BODY\n}\n", "true"),
    "long.py": (
        "def is_valid(\n    size: str,\n    strict: bool = False,\n) -> bool:\n    return BODY\n",
        "True",
    ),
    "long.rs": ("fn is_valid(\n    size: &str,\n    most: Option<u64>,\n) -> bool {\n    BODY\n}\n", "true"),
    "long.ts": ("const isValid = (\n  size: string,\n  strict?: boolean,\n): boolean => BODY;\n", "true"),
}


@pytest.mark.parametrize("path", NEW_FUNCTIONS)
def test_a_shared_signature_does_not_make_a_stub_agree_with_real_work(path):
    function, constant = NEW_FUNCTIONS[path]
    stub, real, fuller = (
        diff(path, "", function.replace("BODY", body))
        for body in (constant, "parse(size) > 0", "parse(trim(size)) > 0")
    )
    assert agreement(stub, real) < MUCH_THE_SAME <= agreement(real, fuller)
    assert agreement(real, real) == 1


@pytest.mark.parametrize(
    "work",
    [
        "if (size < 0 || size > most) {",
        "} else if (size < 0 || size > most) {",
        "for (size = 0; size < most; size++) {",
        "check(size, 0, most, strict);",
        "throw new RangeError(size, 0, most);",
    ],
)
def test_a_condition_or_a_call_is_not_taken_for_a_signature(work):
    one, other = (diff("size.js", "", f"{work}\n{rest}\n") for rest in ("low", "high"))
    assert agreement(one, other) >= MUCH_THE_SAME


def test_patches_that_change_only_a_signature_are_compared_by_it():
    one, other = (diff("calc.py", SOURCE, SOURCE.replace("b):", f"b={n}):")) for n in (0, 1))
    assert agreement(one, one) == 1
    assert agreement(one, other) < MUCH_THE_SAME


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("tests/test_calc.py", "def test_add():\n    assert add(1, 2) == 3\n"),
        ("calc_test.go", "func TestAdd(t *testing.T) {}\n"),
        ("reproduce_issue.py", "import calc\n"),
        ("debug.js", "console.log(add(1, 2))\n"),
        ("calc.py.orig", SOURCE),
        ("CHANGELOG.md", "Fixed add.\n"),
    ],
)
def test_tests_scratch_and_documents_are_no_code(path, text):
    extra = diff(path, "", text)
    assert (agreement(FIX, FIX + extra), agreement(extra, extra)) == (1, 0)


@pytest.mark.parametrize(
    ("path", "is_code"),
    [
        ("django/test/client.py", True),
        ("src/shop/test/client.py", True),
        ("django/test/test_client.py", False),
        ("django/test/conftest.py", False),
        ("shop/tests/helpers.py", False),
        ("test/helpers.py", False),
    ],
)
def test_the_tools_for_testing_that_a_package_ships_are_code(path, is_code):
    fix = diff(path, SOURCE, SOURCE.replace("a - b", "a + b"))
    assert agreement(fix, fix) == is_code


def test_tests_inside_a_source_file_are_ignored():
    source = LANGUAGES["calc.rs"][0]
    fixed = source.replace("a - b", "a + b")
    tests = "\n#[cfg(test)]\nmod tests {\n    #[test]\n    fn adds() { assert_eq!(add(1, 2), 3); }\n}\n"
    assert agreement(diff("src/lib.rs", source, fixed), diff("src/lib.rs", source, fixed + tests)) == 1


def test_a_hunk_may_start_inside_a_docstring():
    source = (
        'def add(a, b):\n    """Add.\n\n' + "    It takes two numbers.\n" * 6 + '    """\n    return a - b\n'
    )
    fixed = source.replace("a - b", "a + b")
    reworded = fixed.replace('numbers.\n    """', 'numbers, and gives their sum.\n    """')
    assert agreement(diff("calc.py", source, fixed), diff("calc.py", source, reworded)) == 1


@pytest.mark.parametrize(
    ("path", "before", "after"),
    [
        ("a.py", "for x in xs:\n    use(x)\n    done()\n", "for x in xs:\n    use(x)\ndone()\n"),
        ("a.js", "begin();\nclose();\nflush();\nend();\n", "begin();\nflush();\nclose();\nend();\n"),
        ("a.py", "gap = 'a b'\n", "gap = 'ab'\n"),
        ("a.py", "url = 'http://x#a'\n", "url = 'http://x#b'\n"),
        ("a.c", "#define N 1\n", "#define N 2\n"),
        ("a.unknown", "speed 1\n", "speed 2\n"),
        ("requirements.txt", "six==1\n", "six==2\n"),
        ("feature.py", "", "def new():\n    return 1\n"),
    ],
)
def test_what_only_looks_like_layout_or_a_comment_is_code(path, before, after):
    patch = diff(path, before, after)
    assert agreement(patch, patch) == 1


def test_a_diff_reads_alike_however_it_was_saved():
    plain = diff("calc.py", SOURCE, SOURCE.replace("a - b", "a + b"), git=False)
    for other in (plain, FIX.replace("\n", "\r\n"), "\ufeff" + FIX, f"Subject: Fix\n\n{FIX}", FIX.rstrip()):
        assert agreement(FIX, other) == 1
    assert agreement(FIX, FIX.replace("calc.py", "other.py")) == 0


@given(st.lists(st.sampled_from([*FIX.splitlines(), '+"""', "+/* ", "-*/", "@@", "+ #[test] {", ""])))
def test_any_text_gives_a_share_that_is_the_same_both_ways(lines):
    for path in ("calc.py", "calc.rs"):
        one, other = (text.replace("calc.py", path) for text in (FIX, "\n".join(lines)))
        assert 0 <= agreement(one, other) == agreement(other, one) <= 1


def test_what_is_not_text_is_refused():
    with pytest.raises(TiltyardError, match="must be text"):
        agreement(FIX.encode(), FIX)


@pytest.mark.parametrize(
    ("one", "other", "is_one"),
    [
        ("api:openai:gpt-5", "codex:gpt-5", True),
        ("api:anthropic:claude-opus-4-5-20251101", "opencode:openrouter/anthropic/claude-opus-4.5", True),
        ("claude:opus", "api:anthropic:claude-opus-5-5", True),
        ("claude", "claude:sonnet", True),
        ("cmd:./fix.sh", "cmd:./fix.sh", True),
        ("claude:haiku", "claude:opus", False),
        ("api:openai:gpt-5", "api:openai:gpt-5-mini", False),
        ("api:anthropic:claude-opus-4-5", "api:anthropic:claude-opus-5-4", False),
        ("gemini:flash", "gemini:flash-lite", False),
        ("api:mine:alpha", "api:mine:beta", False),
        ("claude", "codex", False),
        ("cmd:./fix.sh", "claude", False),
    ],
)
def test_one_model_is_known_under_its_other_names(one, other, is_one):
    assert may_be_one_model(one, other) == may_be_one_model(other, one) == is_one
