"""A rubric written in Markdown: a ground-truth section, and one heading for each criterion."""

import re
from collections.abc import Iterator

_HEADING = re.compile(r" {0,3}(#{1,3})[ \t\xa0]+(\S.*)")
_FENCE = re.compile(r"\s*(`{3,}(?!.*`)|~{3,})")
_ATTRIBUTE = re.compile(r"#([\w-]+)|(\w+)=(\S+)")


def parse_markdown(markdown: str) -> tuple[str, list[dict[str, str]]]:
    """The ground-truth note, and the fields of each criterion."""
    note: list[str] = []
    criteria: list[tuple[str, list[str]]] = []
    in_criteria = False
    body: list[str] = []
    for line, in_fence in _visible_lines(markdown):
        heading = None if in_fence else _HEADING.match(line)
        level, title = (len(heading[1]), heading[2].strip()) if heading else (0, "")
        if level == 2:
            is_note = re.search(r"ground[\s_-]truth", title, re.IGNORECASE) is not None
            in_criteria = not is_note and "criteri" in title.lower()
            body = note if is_note else []
        elif level == 3 and in_criteria:
            body = []
            criteria.append((title, body))
        elif level != 1:
            body.append(line)
    fields = [{**_heading_fields(title), "description": "\n".join(lines)} for title, lines in criteria]
    return "\n".join(note).strip(), fields


def _visible_lines(markdown: str) -> Iterator[tuple[str, bool]]:
    """Each line without its HTML comments, and whether it is in a code fence, where nothing is touched."""
    fence, in_comment = "", False
    for line in re.split(r"\r\n|\r|\n", markdown.removeprefix("\ufeff")):
        marker = None if in_comment else _FENCE.match(line)
        if fence:
            yield line, True
            fence = "" if marker and marker[1].startswith(fence) and marker[1] == line.strip() else fence
        elif marker:
            fence = marker[1]
            yield line, True
        else:
            kept = []
            for part in re.split("(<!--|-->)", line):
                if in_comment or part == "<!--":
                    in_comment = part != "-->"
                else:
                    kept.append(part)
            yield "".join(kept), False


def _heading_fields(title: str) -> dict[str, str]:
    """`Name {#id weight=2 minimum=8}`, where all in the braces is optional."""
    name, brace, attributes = title.removesuffix("}").rpartition("{")
    found = [_ATTRIBUTE.fullmatch(word) for word in attributes.replace(",", " ").split()]
    if not (brace and title.endswith("}") and found and all(found)):
        return {"name": title}
    fields = dict(("id", each[1]) if each[1] else (each[2], each[3]) for each in found if each)
    return {"name": name, **fields}
