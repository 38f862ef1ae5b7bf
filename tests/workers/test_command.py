import pytest

from tests.workers.bench import worker_for
from tiltyard.errors import UsageError


def test_it_reads_the_prompt_and_reports_through_the_result_file(bench):
    result = '{"cost_usd": 0.5, "usage": {"calls": 2}, "question": "Why?", "follow_ups": ["More"]}'
    report = bench.work(worker_for(f"cmd:cat; echo '{result}' > $TILTYARD_RESULT"))
    assert (report.text, report.question, report.follow_ups) == ("Fix the failing test.", "Why?", ("More",))
    assert (report.usage.cost_usd, report.usage.calls) == (0.5, 2)


@pytest.mark.parametrize("content", ["oops", "[]", '{"cost_usd": -1}', '{"cost_usd": NaN}'])
def test_a_bad_result_file_is_a_warning_and_an_unknown_cost(content, bench):
    report = bench.work(worker_for(f"cmd:echo '{content}' > $TILTYARD_RESULT"))
    assert (len(report.warnings), report.usage.cost_usd, report.error) == (1, None, None)


def test_a_crash_is_reported(bench):
    assert bench.work(worker_for("cmd:echo broken >&2; exit 3")).error == "exited with code 3: broken"


@pytest.mark.parametrize(
    ("spec", "code"), [("cmd:absent --fix", "missing_program"), ("hal", "unknown_worker")]
)
def test_what_cannot_run_is_refused(spec, code):
    with pytest.raises(UsageError) as refusal:
        worker_for(spec).check()
    assert refusal.value.code == code
