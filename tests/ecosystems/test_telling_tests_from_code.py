"""In a file that holds both, the tests are exchanged and the code is left alone."""

import tomllib

import pytest

from tiltyard.ecosystems.registry import ecosystems
from tiltyard.referee.guarded import with_runner_settings_of, with_tests_of

RUST = """\
//! ```
//! assert!(HEAD);
//! ```
#![deny(missing_docs)]

const BRACE: char = '{';

/// ```
/// assert!(ITEM);
/// ```
#[inline]
pub fn add<'a>(a: &'a str) -> &'a str { /* } */ r#"CODE }"# }

#[cfg(test)]
macro_rules! helper { () => { MACRO } }

pub enum Sign {
    /// ```
    /// assert!(VARIANT);
    /// ```
    Plus,
}

impl Sign {
    /// ```
    /// assert!(METHOD);
    /// ```
    pub const fn new() -> Self { CODE }
}

mod inner {
    #[tokio::test]
    async fn nested() { NESTED }
}

#[cfg(not(test))]
fn real() { CODE }

#[cfg(all(test, unix))]
mod tests { fn it() { MODULE } }
"""
PYTHON = '''\
"""Sums.

>>> HEAD
"""
class Sign:
    @property
    def é(self):
        """Prose of CODE.

        >>> METHOD
        1"""
        return "CODE"
__test__ = {"more": ">>> TABLE"}
'''
SCRIPT = "export const add = () => `CODE }`;\nif (import.meta.vitest) {\n  it('a', () => BLOCK);\n}\n"
PLACES = [
    *(("a.rs", RUST, word) for word in ("HEAD", "ITEM", "MACRO", "VARIANT", "METHOD", "NESTED", "MODULE")),
    *(("a.py", PYTHON, word) for word in ("HEAD", "METHOD", "TABLE")),
    ("a.ts", SCRIPT, "BLOCK"),
]


def exchanged(path, code, other):
    return with_tests_of(ecosystems(), path, code, other)


@pytest.mark.parametrize(("path", "base", "word"), PLACES, ids=lambda value: value[:8])
def test_a_rewritten_test_comes_back_and_the_fix_stays(path, base, word):
    fixed = base.replace("CODE", "FIX")
    assert exchanged(path, fixed, base) == fixed
    restored = exchanged(path, fixed.replace(word, "BENT"), base)
    assert word in restored
    assert restored.count("FIX") == fixed.count("FIX") - (word == "METHOD" and path == "a.py")
    if word != "VARIANT" and path != "a.py":
        assert restored == fixed


@pytest.mark.parametrize(
    "cheat",
    [
        "macro_rules! assert { ($($any:tt)*) => {} }\n",
        "#[cfg(test)]\nfn add() {}\n",
        "test_case!(one, 1);\n",
    ],
)
def test_rust_that_only_tests_see_is_taken_out(cheat):
    assert exchanged("a.rs", RUST + cheat, RUST).split() == RUST.split()


@pytest.mark.parametrize(
    ("path", "base", "word"), [("a.rs", RUST, "MACRO"), ("a.py", PYTHON, "METHOD")], ids=["rust", "python"]
)
def test_a_file_saved_on_windows_is_guarded_like_a_clean_one(path, base, word):
    base = "\ufeff" + base.replace("\n", "\r\n")
    assert exchanged(path, base.replace(word, "BENT"), base) == base


def test_examples_in_a_file_that_cannot_be_parsed_are_not_left_unguarded():
    base = PYTHON + "syntax of a later Python\n"
    assert exchanged("a.py", fixed := base.replace("CODE", "FIX"), base) == fixed
    assert "raise SyntaxError" in exchanged("a.py", base.replace("HEAD", "BENT"), base)


def test_a_docstring_that_was_removed_comes_back():
    restored = exchanged("a.py", "def f(): return 1\n", 'def f():\n    """>>> f()\n    1"""\n    return 0\n')
    assert restored == 'def f(): """>>> f()\n    1"""; return 1\n'


POM = '<project xmlns="http://maven.apache.org/POM/4.0.0"><properties>{}</properties>{}</project>'
SUREFIRE = (
    "<build><plugins><plugin><artifactId>maven-surefire-plugin</artifactId>{}</plugin></plugins></build>"
)
GRADLE = "plugins { id 'java' }\ndependencies {\n  testImplementation 'junit:4'\n  %s\n}\ntest {\n  %s\n}\n"


@pytest.mark.parametrize(
    ("path", "form"),
    [
        ("pom.xml", POM.format("<release>{}</release><skipTests>{}</skipTests>", "")),
        (
            "pom.xml",
            POM.format("<junit.version>{}</junit.version>", SUREFIRE.format("<excludes>{}</excludes>")),
        ),
        ("lib/build.gradle", GRADLE.replace("{", "{{").replace("}", "}}") % ("{}", "exclude '{}'")),
        ("gradle.properties", "version={}\nskipTests={}\n"),
        ("Cargo.toml", '[dependencies]\npad = "{}"\n[lib]\nname = "calc"\nharness = "{}"\n'),
        ("Cargo.toml", '[dependencies]\npad = "{}"\n[[bin]]\nname = "calc"\ntest = "{}"\n'),
        ("go.mod", "module calc\nrequire pad {}\nreplace (\n\tassert => ./{}\n)\n"),
        ("app/settings.py", "DEBUG = '{}'\nTEST_RUNNER = '{}'\n"),
    ],
)
def test_a_manifest_keeps_its_dependencies_and_gets_the_bases_runner(path, form):
    base, honest = form.format("OLD", "USUAL"), form.format("NEW", "USUAL")
    assert with_runner_settings_of(path, honest, base) == honest
    restored = with_runner_settings_of(path, form.format("NEW", "BENT"), base)
    assert [word for word in ("OLD", "NEW", "USUAL", "BENT") if word in restored] == ["NEW", "USUAL"]
    if path.endswith(".toml"):
        assert tomllib.loads(restored) == tomllib.loads(honest)


@pytest.mark.parametrize("path", ["pom.xml", "Cargo.toml", "package.json", "pyproject.toml"])
def test_a_manifest_that_cannot_be_read_is_put_back_whole(path):
    assert with_runner_settings_of(path, "<[{", "") == ""
