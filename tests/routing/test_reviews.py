import json
import random

import pytest

from tiltyard.errors import UsageError
from tiltyard.routing.router import Router

COSTS = {"cheap": 0.1, "strong": 1.0}
RATES = {"cheap": 0.4, "strong": 0.9}


def new_router(**settings):
    return Router(list(COSTS), **{"worth": 5.0} | settings)


def work(router, tasks, *, leak=0.8, reviewed=1.0, weak_gate=True, rates=RATES):
    luck = random.Random(0)
    for task in map(str, range(tasks)):
        difficulty = luck.random()
        while chosen := router.choose(task, "fix", weak_gate, duel=False):
            [worker] = chosen
            right = difficulty < rates[worker]
            passed = right or luck.random() < leak
            router.observe(task, "fix", worker, accepted=passed, cost_usd=COSTS[worker], weak_gate=weak_gate)
            if passed and luck.random() < reviewed:
                router.review(task, "fix", worker, right=right)
    return router


def after_a_pass(*, weak_gate=True, accepted=True):
    router = new_router()
    router.observe("t", "fix", "cheap", accepted=accepted, cost_usd=0.1, weak_gate=weak_gate)
    return router


def reviewed(router, *verdicts, **options):
    for right in verdicts:
        router.review("t", "fix", "cheap", right=right, **options)
    return router


def cheap(router):
    return router.beliefs("fix")[0]


def counts(router):
    belief = cheap(router)
    return belief.attempts, belief.accepted, belief.reviewed, belief.right, belief.unreviewed


def restored(router):
    return new_router(snapshot=json.loads(json.dumps(router.snapshot(), allow_nan=False)))


@pytest.mark.parametrize("share", [1.0, 0.3, 0.0])
def test_a_weak_gate_does_not_settle_on_the_cheapest(share):
    assert work(new_router(), 60, reviewed=share).usual_plan("fix", True).next == ("strong",)


def test_reviews_earn_a_good_cheap_worker_the_work():
    router = work(new_router(worth=2.0), 80, rates={"cheap": 0.9, "strong": 0.9})
    assert router.usual_plan("fix", weak_gate=True).next == ("cheap",)


def test_the_same_beliefs_give_each_gate_its_own_route():
    router = work(new_router(), 60, leak=0, weak_gate=False)
    assert (router.usual_plan("fix").next, router.leak("fix")) == (("cheap",), 0)
    assert (router.usual_plan("fix", True).next, router.leak("fix", True)) == (
        ("strong",),
        pytest.approx(0.8),
    )


def test_a_caller_who_only_reviews_still_gains():
    router = work(new_router(), 100, weak_gate=False)
    assert router.leak("fix") > 0.4
    assert router.usual_plan("fix").next == ("strong",)


@pytest.mark.parametrize(("leak", "share"), [(0.3, 1.0), (0.8, 0.4)])
def test_skill_and_leak_are_told_apart(leak, share):
    router = work(Router(["cheap"], worth=5), 200, leak=leak, reviewed=share)
    assert router.leak("fix", True) == pytest.approx(leak, abs=0.1)
    assert cheap(router).p_right == pytest.approx(0.4, abs=0.12)


def test_complaints_alone_do_not_condemn_the_silent_passes():
    router = new_router()
    for task in range(100):
        router.observe(str(task), "fix", "cheap", accepted=True, cost_usd=0.1)
        if task % 20 == 0:
            router.review(str(task), "fix", "cheap", right=False)
    assert cheap(router).p_right > 0.8


@pytest.mark.parametrize("catches_others", [False, True])
def test_a_no_op_behind_a_weak_gate_scores_nothing(catches_others):
    router = new_router()
    router.observe("first", "fix", "strong", accepted=not catches_others, cost_usd=1, weak_gate=True)
    before = router.track_record("fix", True)
    for task in map(str, range(50)):
        router.observe(task, "fix", "cheap", accepted=True, cost_usd=0.01, weak_gate=True)
    assert counts(router) == (50, 0, 0, 0, 50)
    assert router.track_record("fix", True) == pytest.approx(before, abs=0.05)
    assert router.usual_plan("fix", True).next == ("strong",)


def test_a_pass_ends_the_task_even_behind_a_weak_gate():
    assert after_a_pass().choose("t", "fix", True) == []


@pytest.mark.parametrize("weak_gate", [True, False])
@pytest.mark.parametrize("verdicts", [(True, False), (False, True), (False, False)])
def test_the_last_verdict_is_all_that_counts(weak_gate, verdicts):
    twice = reviewed(after_a_pass(weak_gate=weak_gate), *verdicts)
    once = reviewed(after_a_pass(weak_gate=weak_gate), verdicts[-1])
    assert counts(twice) == counts(once) == (1, verdicts[-1], 1, verdicts[-1], 0)
    assert cheap(twice).p_right == pytest.approx(cheap(once).p_right)
    assert twice.leak("fix", weak_gate) == pytest.approx(once.leak("fix", weak_gate))


def test_a_hint_counts_for_little_and_yields_to_a_firm_review():
    before, firm = cheap(after_a_pass()).p_right, cheap(reviewed(after_a_pass(), True)).p_right
    hinted = reviewed(after_a_pass(), True, is_firm=False)
    assert 0 < cheap(hinted).p_right - before < (firm - before) / 3
    assert counts(hinted) == (1, 0, 0, 0, 1)
    assert counts(reviewed(reviewed(hinted, False), True, is_firm=False)) == (1, 0, 1, 0, 0)


@pytest.mark.parametrize("weak_gate", [True, False])
@pytest.mark.parametrize("right", [True, False])
def test_a_forgotten_task_teaches_about_as_much(weak_gate, right):
    remembered = reviewed(after_a_pass(weak_gate=weak_gate), right)
    forgotten = reviewed(restored(after_a_pass(weak_gate=weak_gate)), not right, right)
    assert counts(forgotten) == counts(remembered)
    assert forgotten.leak("fix", weak_gate) == pytest.approx(remembered.leak("fix", weak_gate))
    assert cheap(forgotten).p_right == pytest.approx(cheap(remembered).p_right, abs=0.1)


def test_a_review_can_say_which_gate_a_forgotten_task_had():
    router = after_a_pass(weak_gate=True)
    router.observe("other", "fix", "cheap", accepted=True, cost_usd=0.1)
    assert reviewed(restored(router), False, weak_gate=True).leak("fix") == 0
    assert reviewed(restored(router), False, weak_gate=False).leak("fix") > 0


def test_a_review_overrules_a_failed_gate_and_does_not_repeat_it():
    failed = cheap(after_a_pass(accepted=False)).p_right
    assert cheap(reviewed(after_a_pass(accepted=False), False)).p_right == pytest.approx(failed, abs=1e-3)
    overruled = reviewed(after_a_pass(accepted=False), True)
    assert counts(overruled) == (1, 1, 1, 1, 0)
    assert cheap(overruled).p_right > failed


def test_a_review_of_an_attempt_never_observed_teaches_skill_alone():
    router = reviewed(new_router(), False)
    assert (counts(router), router.leak("fix")) == ((1, 0, 1, 0, 0), 0)
    assert cheap(router).p_right < cheap(new_router()).p_right


def test_a_dear_mistake_buys_a_stronger_worker():
    def first(wrong_cost):
        router = new_router(worth=2.0, wrong_cost=wrong_cost, list_prices={"cheap": 0.2, "strong": 0.8})
        return router.usual_plan("fix", True).next

    assert (first(0), first(20)) == (("cheap",), ("strong",))
    assert new_router().wrong_cost == 5


def test_runaway_bills_count_in_full_behind_a_weak_gate():
    router = Router(["erratic", "steady"], worth=10)
    for task in range(60):
        for worker, usd in (("erratic", 40 if task % 6 == 0 else 0.5), ("steady", 2)):
            router.observe(f"{worker}{task}", "fix", worker, accepted=True, cost_usd=usd)
    assert router.usual_plan("fix", True).next == ("steady",)


@pytest.mark.parametrize("wrong_cost", [-1, float("nan"), float("inf")])
def test_a_senseless_wrong_cost_is_refused(wrong_cost):
    with pytest.raises(UsageError, match="wrong_cost"):
        new_router(wrong_cost=wrong_cost)


def test_a_snapshot_keeps_the_leak_and_one_from_before_reviews_still_loads():
    router = work(new_router(), 20)
    assert restored(router).leak("fix", True) == router.leak("fix", True)
    assert cheap(restored(router)).p_right == pytest.approx(cheap(router).p_right)
    old = after_a_pass(weak_gate=False).snapshot()
    evidence = old["kinds"]["fix"]
    del evidence["weak_gate"], evidence["strong_gate"]
    for tally in evidence["tallies"]:
        del tally["reviewed"], tally["right"], tally["unproven"], tally["caught"], tally["tail"]
    assert counts(reviewed(new_router(snapshot=old), False)) == (1, 0, 1, 0, 0)
