"""Commands that stand in for judges."""

import sys

_SCRIPT = """\
import json, re, sys
request = json.load(sys.stdin)
with open({log!r}, "a") as log:
    print(json.dumps(request), file=log)
def score(text):
    return int((re.findall(r"merit (\\d+)", text) or [3])[0])
print(json.dumps({reply}))
"""
BY_MERIT = (
    '{"evidence": ["<b>|seen"], "score_a": score(request["first"]), "score_b": score(request["second"])}'
)


def command_judge(folder, reply=BY_MERIT):
    """By default it gives a text that says `merit 15` a 15. Requests are logged in folder/judge.log."""
    (folder / "judge.py").write_text(_SCRIPT.format(log=str(folder / "judge.log"), reply=reply))
    (folder / "judge.log").touch()
    return f"cmd:{sys.executable} -S {folder / 'judge.py'}"


def calls_made(folder):
    return len((folder / "judge.log").read_text().splitlines())
