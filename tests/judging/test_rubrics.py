import pytest

from tiltyard.errors import UsageError
from tiltyard.judging.rubrics import parse_rubric, read_rubric

MARKDOWN = """\
# Review

## Ground Truth Note
The answer is 42.

## Criteria
### Does it Work?
Runs <!-- hidden
### Not a criterion --> well.
### Does it work {weight=2}
```sh
# a comment
## not a section
```
### Safety {#Safe-1 weight=0.5 minimum=8}
No leaks.
### 正确性
对

## Appendix
### Ignored
"""


def test_markdown():
    rubric = parse_rubric(MARKDOWN)
    assert rubric.note == "The answer is 42."
    assert [(each.id, each.name, each.weight) for each in rubric.criteria] == [
        ("does_it_work", "Does it Work?", 1),
        ("does_it_work_2", "Does it work", 2),
        ("Safe-1", "Safety", 0.5),
        ("正确性", "正确性", 1),
    ]
    assert rubric.criteria[0].description.split() == ["Runs", "well."]
    assert rubric.criteria[1].description == "```sh\n# a comment\n## not a section\n```"
    assert rubric.criteria[2].minimum == 8


@pytest.mark.parametrize(
    "source",
    [
        {"Is safe": "Is safe"},
        ["Is safe"],
        [{"name": "Is safe", "description": "Is safe"}],
        {"criteria": {"Is safe": {"description": "Is safe", "weight": 1}}},
    ],
)
def test_every_shape_gives_the_same_version(source):
    assert parse_rubric(source).version == parse_rubric("## Criteria\n### Is safe\nIs safe").version
    assert parse_rubric(source).version != parse_rubric({"Is safe": "Really safe"}).version


@pytest.mark.parametrize(
    ("source", "code"),
    [
        ("rubric.md", "no_criteria"),
        ("## Criteria\n### A\n", "empty_criterion"),
        ({"A": " "}, "empty_criterion"),
        ("## Criteria\n### A {weight=lots}\nx", "bad_rubric"),
        ([{"description": "x", "weight": 0}], "bad_rubric"),
        ([{"description": "x", "weight": float("nan")}], "bad_rubric"),
        ([{"description": "x", "wieght": 2}], "bad_rubric"),
        ([3], "bad_rubric"),
        (["x"] * 21, "bad_rubric"),
    ],
)
def test_bad_rubrics_are_refused(source, code):
    with pytest.raises(UsageError) as refusal:
        parse_rubric(source)
    assert refusal.value.code == code


def test_files_read_as_they_are_saved(tmp_path):
    (tmp_path / "r.md").write_bytes(MARKDOWN.replace("\n", "\r\n").encode("utf-16"))
    (tmp_path / "r.yaml").write_text("note: n\ncriteria:\n  - {name: A, description: x, weight: 2}\n")
    assert read_rubric(tmp_path / "r.md") == parse_rubric(MARKDOWN)
    assert read_rubric(tmp_path / "r.yaml") == parse_rubric(
        "## Ground truth\nn\n## Criteria\n### A {weight=2}\nx"
    )
