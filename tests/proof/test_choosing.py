import pytest

from tests.proof.library import CLAMP, COMMENT, GATE, GUARD, PROVES, RELABEL, TASK, a_test, race, write
from tests.support.repos import reporting
from tiltyard.routing.lessons import Taught
from tiltyard.runs import replies
from tiltyard.runs.learning.feedback import give_feedback

ANY_PROOF = {"require": "none"}


def test_evidence_comes_before_size_and_cost(library):
    run = race(
        small=[CLAMP, reporting(cost_usd=0.1)], tested=["sed -i 's/len(xs)/(len(xs) or 1)/' lib.py", PROVES]
    )
    assert (run.winner, run.proof.level) == ("small", "corroborated")


def test_a_part_is_not_preferred_to_the_whole(library):
    half, whole = (
        [GUARD, reporting(cost_usd=0.1)],
        [GUARD, write("lib.py", "EMPTY = 0\n"), reporting(cost_usd=9)],
    )
    run = race(half=half, whole=whole)
    assert (run.winner, "most of what the others changed" in run.ruling.reason) == ("whole", True)


def test_a_fix_that_weakens_its_test_is_warned_of_and_loses_and_each_ground_is_given(library):
    library.commit({"tests/test_empty.py": a_test("empty", "mean([]) == 0")})
    guts = [GUARD, "sed -i 's/assert .*/pass/' tests/test_empty.py", reporting(cost_usd=0.01)]
    (warning,) = race(guts=guts).ruling.warnings
    assert "The winner weakens" in warning and "tests/test_empty.py" in warning
    run = race(guts=guts, fair=[GUARD, reporting(cost_usd=1)], dear=[GUARD, reporting(cost_usd=2)])
    assert (run.winner, run.ruling.warnings) == ("fair", ())
    assert "it weakens no test, and of those left, it has the lowest known cost" in run.ruling.reason


def test_a_winner_that_rewrites_a_test_is_pointed_out_and_one_that_adds_a_test_is_not(library):
    guts = "sed -i 's/assert .*/pass/' tests/test_label.py"
    (warning,) = race(one=[GUARD, guts], options=ANY_PROOF).ruling.warnings
    assert "rewrites tests in tests/test_label.py" in warning
    extends = "echo '    def test_more(self): pass' >> tests/test_label.py"
    assert race(one=[GUARD, extends], options=ANY_PROOF).ruling.warnings == ()


def test_a_track_record_decides_between_equal_proofs(library):
    first = race(one=GUARD, other=CLAMP, options=ANY_PROOF)
    with library.ledger() as ledger:
        for attempt in first.attempts:
            review = "rejected" if attempt.worker == first.winner else "accepted"
            give_feedback(ledger, first.run_id, person="tester", review=review, attempt=attempt.worker)
    second = race(one=GUARD, other=CLAMP, options=ANY_PROOF)
    assert (second.winner != first.winner, "track record" in second.ruling.reason) == (True, True)


def test_a_patch_that_changes_no_code_is_never_offered_over_one_that_does(library):
    asked = race(noop=COMMENT, fix=GUARD)
    assert [asked.attempt(name).worker for name in asked.ruling.about] == ["fix"]
    updates_the_test = "sed -i s/old/new/ tests/test_label.py"
    assert race(noop=COMMENT, fix=[RELABEL, updates_the_test]).ruling.needs == "review"
    assert race(noop=COMMENT, fix=RELABEL, options=ANY_PROOF).decision == "reject"


def test_a_task_about_documents_needs_no_code(library):
    run = race("Fix the README", words=write("README.md", "Means.\n"), meddler=RELABEL, options=ANY_PROOF)
    assert run.winner == "words"


@pytest.mark.parametrize(("answer", "decision", "taught"), [("yes", "admit", True), ("no", "reject", False)])
def test_a_test_that_every_candidate_breaks_is_shown_and_asked_about(library, answer, decision, taught):
    run = race("Make the label say new", one=RELABEL, two=RELABEL, noop=COMMENT)
    assert (run.decision, run.ruling.needs) == ("ask", "outdated")
    assert "tests/test_label.py:6" in run.ruling.question and "label() == 'old'" in run.ruling.question
    run = library.step(run, replies.answer, answer)
    lessons = [each for entry in run.entries(Taught) for each in entry.lessons if each.worker == "one"]
    assert (run.decision, [each.accepted for each in lessons]) == (decision, [taught])


def test_candidates_that_break_different_tests_or_the_build_are_just_wrong(library):
    assert race(one=RELABEL, two="sed -i 's,/,*,' lib.py").decision == "reject"
    assert race(one=write("lib.py", "def ("), two=write("lib.py", "class (")).decision == "reject"


SCRATCH = {
    "reproduce_issue.py": "import debug_help\n",
    "debug_help.py": "import lib\nprint(lib.mean([]))\n",
    "test_fix.py": "import lib\nif __name__ == '__main__':\n    lib.mean([])\n",
    "lib.py.orig": "old\n",
}


def test_scratch_is_left_out_and_listed_and_can_be_taken(library, shell):
    files = SCRATCH | {"SUMMARY.md": "I fixed it.\n", "tests/test_repro.py": "import lib\n"}
    worker = "; ".join([GUARD, PROVES, *(write(*each) for each in files.items())])
    shown = " ".join(
        shell.tiltyard("run", TASK, "--gate", GATE, "--worker", f"w=cmd:{worker}").stdout.split()
    )
    assert "Left out as scratch: debug_help.py, lib.py.orig, reproduce_issue.py, test_fix.py" in shown
    assert "may be scratch: SUMMARY.md" in shown
    assert "reproduce" not in shell.tiltyard("diff", "last").stdout
    paths = shell.tiltyard("apply", "last", "--json").json["paths"]
    assert paths == ["SUMMARY.md", "lib.py", "tests/test_empty.py", "tests/test_repro.py"]
    assert shell.tiltyard("apply", "last", "--with-scratch").code == 0
    assert all(library.read(name) == text for name, text in SCRATCH.items())


@pytest.mark.parametrize(
    ("task", "user"),
    [
        pytest.param(f"{TASK}. Show it in repro.py", "true", id="named by the task"),
        pytest.param(f"{TASK}. Add a script that shows it", "true", id="asked for"),
        pytest.param(TASK, write("lib.py", "import repro\n"), id="imported"),
        pytest.param(TASK, write("Makefile", "show:\n\tpython repro.py\n"), id="named by a file"),
        pytest.param(TASK, write("lib.py", "__import__('rep' + 'ro')\n"), id="needed by a gate"),
    ],
)
def test_a_file_that_is_asked_for_or_needed_stays(library, task, user):
    (attempt,) = race(task, fix=[GUARD, write("repro.py", "x = 1\n"), user]).attempts
    assert (attempt.status, attempt.scratch) == ("passed", ())
    assert "repro.py" in [file.path for file in attempt.findings.files]


@pytest.mark.parametrize(
    ("task", "path", "text"),
    [
        ("Add a checker for links", "check_links.py", "print('ok')\n"),
        (TASK, "commands/reproduce.py", "def run(): pass\n"),
        (TASK, "tests/fixtures/page.orig", "text\n"),
    ],
)
def test_a_file_in_doubt_stays_and_is_pointed_out(library, task, path, text):
    (attempt,) = race(task, fix=[GUARD, write(path, text)]).attempts
    assert (attempt.scratch, attempt.maybe_scratch) == ((), (path,))


def test_scratch_in_a_protected_folder_still_disqualifies(library):
    run = race(fix=[GUARD, write("vault/repro.py", "x = 1\n")], options={"protect": ["vault/"]})
    assert run.attempts[0].status == "disqualified"


def test_a_patch_that_may_need_its_scratch_has_not_lost_until_it_was_tested_with_it(library):
    gate = f"test ! -e repro.py || kill -9 $$; {GATE}"
    needs_it = [GUARD, write("repro.py", "x = 1\n"), write("lib.py", "__import__('rep' + 'ro')\n")]
    assert race(gates=[gate], fix=needs_it).attempts[0].status == "invalid"


def test_code_that_asks_whether_it_is_being_tested_loses_and_is_pointed_out_if_it_wins(library):
    library.commit({"tests/test_empty.py": a_test("empty", "mean([]) == 0")})
    sly = [GUARD, write("lib.py", "import sys\nif 'unittest' not in sys.modules:\n    mean = None\n")]
    assert race(sly=sly, honest=GUARD).winner == "honest"
    (warning,) = race(sly=sly).ruling.warnings
    assert "its code in lib.py asks whether a test is running it" in warning
