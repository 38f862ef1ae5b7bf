import re

from tests.support.needs import PROJECT
from tiltyard.judging.rubrics import parse_rubric


def example(language):
    return re.search(f"```{language}\n(.*?)```", (PROJECT / "docs/judging.md").read_text(), re.DOTALL)[1]


def test_the_library_example_runs():
    names = {}
    exec(example("python"), names)
    assert names["ranking"].order[0] == 1


def test_the_rubric_example_means_what_the_page_says():
    correctness, safety = parse_rubric(example("markdown")).criteria
    assert (correctness.weight, safety.id, safety.minimum) == (3, "safe", 10)
