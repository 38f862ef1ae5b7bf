import json
from pathlib import Path

import pytest

import tiltyard
from tests.proof.library import (
    CLAMP,
    COMMENT,
    GATE,
    GUARD,
    PROVES,
    TASK,
    a_test,
    adds_test,
    checks,
    levels,
    race,
    write,
)
from tests.support.judges import calls_made, command_judge
from tests.support.provider import ScriptedProvider
from tests.support.provider_script import Call, Say
from tests.support.repos import reporting
from tiltyard.errors import UsageError
from tiltyard.records.contract import Goal
from tiltyard.referee.proof import MEASURED_CHANCES, MUCH_THE_SAME
from tiltyard.runs import replies
from tiltyard.runs.replies import recheck
from tiltyard.stats.counts import wilson_interval
from tiltyard.suites.summary import WorkerScore, best_first


def test_fixing_a_test_of_the_base_is_verified_unless_the_patch_rewrote_it(library):
    library.commit({"tests/test_empty.py": a_test("empty", "mean([]) == 0")})
    weakens = "sed -i 's/assert .*/pass/' tests/test_empty.py"
    extends = "echo '    def test_more(self): assert mean([2]) == 2' >> tests/test_empty.py"
    run = race(
        weak=[weakens, "echo 'x = 1' >> lib.py"], honest=[GUARD, extends], options={"allow": ["tests/"]}
    )
    assert levels(run) == {"weak": "none", "honest": "verified"}
    assert run.to_json()["proof"]["chance"] == MEASURED_CHANCES["verified"]


def test_the_same_change_corroborates_and_another_does_not(library):
    run = race(one=GUARD, same=[GUARD, COMMENT], other=CLAMP)
    assert levels(run) == {"one": "corroborated", "same": "corroborated", "other": "none"}
    assert (run.decision, run.proof.level) == ("admit", "corroborated")


def test_a_rivals_tests_corroborate_only_if_they_fail_on_the_base(library):
    run = race(fix=GUARD, idle=[CLAMP, adds_test("one", "mean([1]) == 1")])
    assert (run.decision, run.to_json()["proof"], checks(run, "idle")["own tests"]) == ("ask", None, "fail")
    assert levels(race(fix=GUARD, tester=[CLAMP, PROVES])) == {"fix": "corroborated", "tester": "self_tested"}


def test_the_tests_of_a_rival_that_failed_can_support_and_never_count_against(library):
    run = race(fix=GUARD, tester=PROVES, muddled=adds_test("odd", "mean([]) == 7"))
    assert levels(run) == {"fix": "corroborated", "tester": None, "muddled": None}
    assert (checks(run, "fix")["tests of muddled"], run.ruling.warnings) == ("invalid", ())


def test_a_rivals_test_raises_a_question_and_vetoes_nothing(library):
    picky = [CLAMP, adds_test("type", "type(mean([])) is float")]
    run = race(one=GUARD, two=GUARD, picky=picky)
    assert (run.decision, run.winner in ("one", "two")) == ("admit", True)
    assert "fails new tests that picky" in run.ruling.warnings[0]


def test_a_rivals_test_that_cannot_load_is_no_disagreement(library):
    helper = "echo 'import os as system' >> lib.py"
    test = "printf 'from lib import system\\n' | cat - tests/test_empty.py > t && mv t tests/test_empty.py"
    assert checks(race(fix=GUARD, other=[CLAMP, helper, PROVES, test]), "fix")["tests of other"] == "invalid"


def test_one_worker_or_one_model_does_not_corroborate_itself(library):
    twice = race(only=GUARD, options={"attempts": 2})
    twins = tiltyard.run(TASK, workers=dict.fromkeys("ab", f"cmd:{GUARD}"), gates=[GATE], tournament=True)
    assert (twice.decision, twins.decision) == ("ask", "ask")
    assert "one model" in twins.proof_of(twins.attempts[0]).steps[-1].finding


def test_a_worker_that_saw_the_patch_does_not_corroborate_it(library):
    reviser = f"if grep -q 'say why'; then echo broken >> lib.py; else {GUARD}; fi"
    first = race(one=reviser, two=COMMENT, options={"tournament": False, "budget": 9, "require": "none"})
    revised = library.step(first, replies.revise, "say why")
    assert [(each.worker, each.status) for each in revised.round] == [("one", "failed"), ("two", "passed")]
    assert "same earlier work" in revised.opinions_of(revised.attempt("two"))[0].dependence


def test_a_person_or_a_judge_lifts_it_to_judged(library, tmp_path):
    approved = library.step(race(fix=GUARD), replies.answer, "yes")
    judged = race(fix=[GUARD, "echo '# merit 18' >> lib.py"], options={"judge": command_judge(tmp_path)})
    assert (approved.proof.level, judged.proof.level) == ("judged", "judged")


def test_require_sets_the_least_that_admits(library, tmp_path):
    assert race(fix=GUARD, options={"require": "none"}).proof.level == "none"
    short = race(fix=[GUARD, PROVES], options={"require": "corroborated", "judge": command_judge(tmp_path)})
    assert (short.decision, calls_made(tmp_path), "`corroborated` is required" in short.ruling.reason) == (
        "ask",
        0,
        True,
    )
    assert library.step(short, recheck, require="self-tested").proof.level == "self_tested"
    with pytest.raises(UsageError, match="no level of proof"):
        race(fix=GUARD, options={"require": "certain"})


def test_a_file_that_nobody_has_trusted_can_raise_the_bar_and_not_lower_it(library):
    library.commit({"tiltyard.toml": "[referee]\nrequire = 'none'\n"})
    assert race(fix=GUARD).decision == "ask"
    library.commit({"tiltyard.toml": "[referee]\nrequire = 'verified'\n"})
    assert race(one=GUARD, two=GUARD).decision == "ask"


def test_a_routed_run_buys_opinions_until_two_agree(library):
    run = race(noop=COMMENT, one=GUARD, other=CLAMP, two=GUARD, spare=GUARD, options={"tournament": False})
    assert [each.worker for each in run.attempts] == ["noop", "one", "other", "two"]
    assert (run.proof.level, "second opinion" in run.to_json()["route"][-1]) == ("corroborated", True)


def test_a_judge_that_does_not_approve_sends_the_run_for_an_opinion(library, tmp_path):
    options = {"tournament": False, "budget": 100, "judge": command_judge(tmp_path)}
    run = race(one=[GUARD, reporting(cost_usd=0.1)], two=GUARD, options=options)
    assert (len(run.attempts), run.proof.level) == (2, "corroborated")


def test_an_admit_says_its_level_its_chance_and_what_would_raise_it(library, shell):
    arguments = ("run", TASK, "--gate", GATE, "--worker", f"w=cmd:{GUARD}; {PROVES}")
    shown = " ".join(shell.tiltyard(*arguments).stdout.split())
    for words in (
        "Proof: self_tested. Only its own tests",
        "not yet on this repository",
        "would corroborate it",
    ):
        assert words in shown
    shell.tiltyard("feedback", "last", "--reject")
    proof = shell.tiltyard(*arguments, "--json").json["proof"]
    assert proof["chance"] == pytest.approx(MEASURED_CHANCES["self_tested"] * 10 / 11, abs=0.001)
    shell.tiltyard("report", "last", "--output", shell.home / "run.html")
    assert "0 right of 1 review" in (shell.home / "run.html").read_text()


def test_a_batch_takes_missing_proof_for_neither_a_loss_nor_a_lead():
    def score(worker, passed, decided):
        interval = wilson_interval(passed, decided)
        return WorkerScore.model_construct(worker=worker, passed=passed, interval=interval, usd_per_pass=1)

    scores = [score("one proved", 1, 1), score("some failed", 7, 10), score("some unproved", 6, 6)]
    assert [each.worker for each in best_first(scores)] == ["some unproved", "some failed", "one proved"]


def test_a_no_op_under_the_gate_true_scores_nothing(library, shell):
    (shell.home / "tasks.jsonl").write_text(json.dumps({"task": TASK}))
    workers = (f"--worker=noop=cmd:{COMMENT}", f"--worker=unproved=cmd:{GUARD}")
    batch = shell.tiltyard(
        "batch", shell.home / "tasks.jsonl", "--gate=true", "--every-worker", *workers, "--json"
    )
    assert [(each["passed"], each["unproved"]) for each in batch.json["workers"]] == [(0, 1), (0, 1)]
    (kind,) = shell.tiltyard("policy", "--json").json["kinds"]
    assert [belief["accepted"] for belief in kind["beliefs"]] == [0, 0]


@pytest.mark.parametrize(
    ("task", "kind", "is_enough"),
    [
        ("Add a median", "feature", True),
        ("Give safe_mean a default", "general", True),
        ("Expose a median", "general", True),
        ("Fix safe_mean", "bugfix", False),
        ("mean([]) returns 1", "general", False),
        ("The mean of nothing is not 0", "general", False),
    ],
)
def test_a_missing_name_is_proof_of_a_request_and_never_of_a_bug(task, kind, is_enough):
    assert Goal(task=task, kind=kind).calls_for(["safe_mean"]) == is_enough


def test_a_gate_that_awaits_the_workers_own_tests_does_not_verify(library):
    task, gate = f"{TASK}. Test it in tests/test_empty.py", "python -m unittest tests/test_empty.py"
    assert levels(race(task, [gate], fix=[GUARD, PROVES])) == {"fix": "self_tested"}


def test_two_names_for_one_model_do_not_corroborate_each_other(library, monkeypatch):
    def answer(request):
        edit = Call("edit", {"path": "lib.py", "new": f"{Path('lib.py').read_text()}\nLIMIT = 1\n"})
        return Say("Done.", calls=() if request.tool_results else (edit,), model="premium")

    with ScriptedProvider(answer) as provider:
        monkeypatch.setenv("OLLAMA_BASE_URL", provider.url)
        workers = {"a": "api:ollama:qwen3", "b": "api:ollama:llama3"}
        run = tiltyard.run(TASK, workers=workers, gates=[GATE], tournament=True)
    assert [attempt["answered_by"] for attempt in run.to_json()["attempts"]] == [["premium"]] * 2
    assert run.opinions_of(run.attempts[0])[0].dependence == "one model answered both"


def test_a_rival_that_makes_the_same_edit_in_more_places_is_not_shown_as_the_same(repo):
    repo.commit({"sums.py": "def add(a, b):\n    return a - b\n\n\ndef total(a, b):\n    return a - b\n"})
    edits = (f"sed -i '{lines}s/a - b/a + b/' sums.py" for lines in ("2", ""))
    run = repo.run(*edits, gates=["grep -q 'a + b' sums.py"])
    findings = {each.worker: [step.finding for step in run.proof_of(each).steps] for each in run.attempts}
    assert "100% of the change is shared, though w2 changes 2 more lines" in findings["w1"]
    assert "100% of the change is shared" in findings["w2"]


def total(body):
    guard = "    if xs is None:\n        raise TypeError(xs)\n"
    return write("lib.py", f"\ndef total(xs):\n{guard}    return {body}\n")


def test_a_stub_and_real_work_under_one_signature_do_not_corroborate_each_other(library):
    function = "\ndef total(xs, start=0, *, strict=False):\n    return {}\n"
    lazy, real = (write("lib.py", function.format(body)) for body in ("0", "sum(xs)"))
    run = race("Add total", lazy=lazy, real=real)
    assert (run.decision, levels(run)) == ("ask", {"lazy": "none", "real": "none"})


def test_shared_boilerplate_does_not_corroborate_a_patch_that_two_others_contradict(library):
    lazy = [total("0"), adds_test("total", "__import__('lib').total([]) == 0")]
    run = race("Add total", lazy=lazy, one=total("sum(xs)"), same=[total("sum(xs)"), COMMENT])
    assert min(each.agreement for each in run.opinions_of(run.attempts[0])) >= MUCH_THE_SAME
    assert (levels(run)["lazy"], checks(run, "lazy")["agreement with one"]) == ("self_tested", "fail")
    assert (run.winner in ("one", "same"), run.proof.level) == (True, "corroborated")


def test_agreement_with_a_rival_whose_tests_fail_corroborates_nothing(library):
    tested = [total("sum(xs)"), adds_test("total", "__import__('lib').total([2]) == 2")]
    run = race("Add total", lazy=total("0"), tested=tested)
    assert min(each.agreement for each in run.opinions_of(run.attempts[0])) >= MUCH_THE_SAME
    assert (levels(run)["lazy"], checks(run, "lazy")["agreement with tested"]) == ("none", "fail")
