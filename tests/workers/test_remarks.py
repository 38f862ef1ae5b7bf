import pytest

from tiltyard.records.workers import WorkerReport
from tiltyard.workers.remarks import HOW_TO_REMARK, with_remarks


def read(text):
    report = with_remarks(WorkerReport(text=text))
    return report.text, report.question, report.follow_ups


def test_a_question_keeps_its_choices():
    text = "Two ways.\n**ASK-USER:** Round how?\n1. up\n2. down\n- FOLLOW-UP-TASK: Document it."
    assert read(text) == ("Two ways.", "Round how?\n1. up\n2. down", ("Document it.",))


def test_saying_that_there_is_nothing_is_no_remark():
    assert read("Done.\nASK-USER: None.\nFOLLOW-UP-TASK: n/a") == ("Done.", None, ())


@pytest.mark.parametrize("text", ["```\nASK-USER: quoted\n```", "QUESTION: What is an FAQ?", HOW_TO_REMARK])
def test_ordinary_text_is_left_alone(text):
    assert read(text) == (text, None, ())
