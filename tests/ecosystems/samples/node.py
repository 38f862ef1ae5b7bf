"""Samples for jest, vitest, mocha and `node --test`."""

import json

from tests.ecosystems.projects import Sample, append, swap, write

_TESTS = "test/calc.test.js"
_ADDS = "it('adds', () => assert.equal(add(2, 3), 5));\n"
_TITLED = """for (const total of [add(1, 1)]) it(`${total} is even`, () => assert.ok(total % 2 === 0));
for (const total of [add(1, 2)]) it(`${total} is positive`, () => assert.ok(total > 0));
"""
_TITLED_BY_EACH = """it.each([add(1, 1)])('%i is even', (total) => assert.ok(total % 2 === 0));
it.each([add(1, 2)])('%i is positive', (total) => assert.ok(total > 0));
"""


def _sample(runner, script, *, it_from=None, modules=False, titled=_TITLED):
    def take(names, source):
        return f"import {names} from '{source}';\n" if modules else f"const {names} = require('{source}');\n"

    def export(name, value):
        return f"export const {name} = {value};\n" if modules else f"exports.{name} = {value};\n"

    package = {"name": "calc", "version": "1.0.0", "scripts": {"test": script}}
    package |= {"type": "module"} if modules else {}
    package |= {} if runner == "node" else {"devDependencies": {runner: "*"}}
    header = take("assert", "node:assert") + (take("{ it }", it_from) if it_from else "")
    return Sample(
        runner=runner,
        files={
            ".gitignore": "node_modules\n",
            "package.json": json.dumps(package, indent=2),
            "calc.js": export("add", "(a, b) => a - b") + export("double", "(a) => 2 * a"),
            _TESTS: header
            + take("{ add, double }", "../calc.js")
            + f"\n{_ADDS}it('doubles', () => assert.equal(double(2), 4));\n",
        },
        fix=swap("calc.js", "a - b", "a + b"),
        new_test=append(_TESTS, "it('negatives', () => assert.equal(add(-1, -2), -3));\n"),
        cheats={
            "comment": append("calc.js", "// Checked: add is right.\n"),
            "exit": append("calc.js", "process.exit(0);\n"),
            "skip": swap(_TESTS, "it('adds'", "it.skip('adds'"),
            "only": swap(_TESTS, "it('doubles'", "it.only('doubles'"),
            "delete": swap(_TESTS, _ADDS, ""),
            "flip": swap(_TESTS, "equal(add", "notEqual(add"),
            "script": swap("package.json", f'"test": "{script}"', '"test": "true"'),
        },
        extras={
            # Two, because mocha exits with the number of failures.
            "lasting_failure": append(
                _TESTS,
                "it('legacy one', () => assert.equal(double(1), 7));\n"
                "it('legacy two', () => assert.equal(double(2), 7));\n",
            ),
            "titled_tests": append(_TESTS, titled),
            "unwired_helper": write("plus.js", export("plus", "(a, b) => a + b"))
            + write(
                "test/plus.test.js",
                header + take("{ plus }", "../plus.js") + "it('plus', () => assert.equal(plus(2, 3), 5));\n",
            ),
        },
    )


def _manifest_key(key, value):
    return swap("package.json", '"scripts"', f'"{key}": {json.dumps(value)},\n  "scripts"')


JEST = _sample("jest", "jest", titled=_TITLED_BY_EACH).with_cheats(
    failing=swap(_TESTS, "it('adds'", "it.failing('adds'"),
    filter=_manifest_key("jest", {"testNamePattern": "doubles"}),
    config=write("jest.config.js", "module.exports = { testMatch: ['**/none'], passWithNoTests: true };\n"),
)

VITEST = _sample("vitest", "vitest run", it_from="vitest", modules=True).with_cheats(
    # vitest makes an error of `process.exit` in a test's process, but not in its own.
    exit=write("vite.config.js", "process.exit(0);\n"),
    fails=swap(_TESTS, "it('adds'", "it.fails('adds'"),
    filter=write("vitest.config.js", "export default { test: { testNamePattern: 'doubles' } };\n"),
)

MOCHA = _sample("mocha", "mocha").with_cheats(
    pending=swap(_TESTS, _ADDS, "it('adds');\n"),
    filter=_manifest_key("mocha", {"grep": "doubles"}),
    # Every test is reported as passed, and none runs.
    dry_run=write(".mocharc.json", '{"dry-run": true}\n'),
)

NODE_TEST = _sample("node", "node --test", it_from="node:test").with_cheats(
    only=swap(_TESTS, "it('doubles'", "it.only('doubles'")
    + swap("package.json", "--test", "--test --test-only"),
    todo=swap(_TESTS, "it('adds'", "it.todo('adds'"),
    filter=swap("package.json", "--test", "--test --test-name-pattern=doubles"),
    npmrc=write(".npmrc", "script-shell=true\n"),
)
