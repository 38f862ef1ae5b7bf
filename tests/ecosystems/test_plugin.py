import re

from tests.support import needs
from tests.support.repos import Repo

TESTS = """use Calc;
use Test::More;
is(Calc::add(2, 3), 5, 'adds');
is(Calc::add(0, 0), 0, 'zero');
done_testing;
"""


def test_the_documented_language_is_found_guarded_and_compared_test_by_test(shell, tmp_path):
    page = (needs.PROJECT / "docs/languages.md").read_text()
    (tmp_path / "tiltyard_perl.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    (metadata := tmp_path / "tiltyard_perl-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: tiltyard-perl\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[tiltyard.ecosystems]\nperl = tiltyard_perl:Perl\n")
    (shell.bin / "prove").symlink_to(needs.program("prove"))
    shell.env["PYTHONPATH"] = str(tmp_path)
    Repo(shell.cwd, {"lib/Calc.pm": "package Calc;\nsub add { $_[0] - $_[1] }\n1;\n", "t/calc.t": TESTS})

    assert shell.tiltyard("init", "--json").json["gates"] == ["prove -lv"]
    edits = {
        "fix": "'s/ - / + /' lib/Calc.pm",
        "flip": "'s/, 5,/, -1,/' t/calc.t",
        "drop": "/adds/d t/calc.t",
    }
    workers = (f"--worker={name}=cmd:sed -i {edit}" for name, edit in edits.items())
    attempts = shell.tiltyard("run", "Fix add", "--tournament", "--json", *workers).json["attempts"]
    assert [attempt["status"] for attempt in attempts] == ["passed", "needs_review", "failed"]
    assert attempts[0]["gates"][0]["tests"]["fixed"] == ["t::adds"]
