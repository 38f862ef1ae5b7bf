import pytest

from tiltyard.config.settings import RoutingSettings
from tiltyard.ledger.store import Ledger
from tiltyard.records.proof import Reviews
from tiltyard.routing import memory
from tiltyard.routing.experience import Experience
from tiltyard.routing.lessons import Lesson, Relabelled, Taught
from tiltyard.routing.memory import Memory


def lesson(key, topic, **fields):
    return Lesson(key=key, topic=topic, kind="fix", task_id="t", worker="w", weak_gate=True, **fields)


PASSED = lesson("passed", "outcome", accepted=True, cost_usd=1)
APPLIED = lesson("applied", "review", right=True, is_firm=False, level="judged", repo="r")
REJECTED = lesson("rejected", "review", right=False, level="judged", repo="r", replaces="applied")


@pytest.fixture
def ledger(tmp_path):
    with Ledger(tmp_path / "ledger.db") as ledger:
        yield ledger


def teach(ledger, stream, *lessons):
    """Each in an entry of its own, and learnt before the next comes."""
    for each in lessons:
        ledger.append(stream, Taught(lessons=[each]))
        experience = Memory(ledger).recall()
    return experience


def learnt(*lessons):
    experience = Experience()
    for each in lessons:
        experience.learn([each], at=0)
    experience.settle()
    return experience


def belief(experience):
    return experience.router({"w": None}, {}, RoutingSettings()).beliefs("fix")[0]


def assert_same(one, other):
    figures = {"p_accept", "interval", "p_right", "right_interval", "cost_usd"}
    assert belief(one).model_dump(exclude=figures) == belief(other).model_dump(exclude=figures)
    assert belief(one).right_interval == pytest.approx(belief(other).right_interval)
    assert (one.reviews, one.overturned) == (other.reviews, other.overturned)


def test_only_firm_reviews_count_for_a_level():
    assert learnt(PASSED, APPLIED).reviews == {}
    rejected = learnt(PASSED, REJECTED)
    assert (rejected.reviews, rejected.overturned) == ({"r": {"judged": Reviews(wrong=1)}}, {"fix": 1})
    assert belief(rejected).p_right < belief(learnt(PASSED)).p_right < belief(learnt(PASSED, APPLIED)).p_right


def test_a_replaced_lesson_was_never_taught(ledger):
    assert_same(teach(ledger, "run", PASSED, APPLIED, REJECTED), learnt(PASSED, REJECTED))
    assert_same(teach(ledger, "run", lesson("undone", "withdrawn", replaces="rejected")), learnt(PASSED))


def test_a_key_is_replaced_in_its_own_stream_only(ledger):
    teach(ledger, "other", PASSED, APPLIED)
    assert_same(teach(ledger, "run", PASSED, REJECTED), learnt(PASSED, APPLIED, PASSED, REJECTED))


def test_a_correction_relearns_from_the_last_checkpoint_before_it(ledger, monkeypatch):
    monkeypatch.setattr(memory, "SPACINGS", (2, 8))
    history = [PASSED.model_copy(update={"key": str(number)}) for number in range(20)]
    teach(ledger, "history", *history)
    teach(ledger, "run", PASSED, APPLIED)
    relearnt, learn = [], Experience.learn
    with monkeypatch.context() as patch:
        patch.setattr(
            Experience, "learn", lambda self, each, at: (relearnt.extend(each), learn(self, each, at))
        )
        corrected = teach(ledger, "run", REJECTED)
    assert relearnt == [PASSED, REJECTED]
    assert_same(corrected, learnt(*history, PASSED, REJECTED))
    # The checkpoints that an old correction has spoilt are not used for a later one.
    teach(ledger, "history", lesson("undone", "withdrawn", replaces="17"))
    undone = teach(ledger, "run", lesson("undone", "withdrawn", replaces="rejected"))
    assert_same(undone, learnt(*history[1:], PASSED))


def test_a_relabelled_run_keeps_its_replacements(ledger):
    teach(ledger, "run", PASSED, APPLIED, REJECTED)
    ledger.append("run", Relabelled(kind="docs"))
    experience = Memory(ledger).recall()
    assert (list(experience.beliefs["kinds"]), experience.overturned) == (["docs"], {"docs": 1})
    assert experience.beliefs["kinds"]["docs"]["weak_gate"]["right"] == 0
