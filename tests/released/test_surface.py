"""What the last release offered is still offered. Adding is free; surface.json changes only at a release."""

import pytest

from tests.released.surface import breaks, declared, gather, of_function, of_schema, pinned
from tests.released.tour import DEMOS, take_tour, watch_demo

RELEASED = pinned()


def test_commands_flags_entries_plugins_and_imports_are_kept():
    assert breaks(RELEASED["declared"], declared()) == []


def test_json_keys_exit_codes_settings_routes_and_tools_are_kept(shell):
    assert breaks(RELEASED["toured"], take_tour(shell)) == []


@pytest.mark.parametrize("name", DEMOS)
def test_a_demos_json_keys_are_kept(shell, name):
    assert breaks(RELEASED[name], watch_demo(shell, name)) == []


def test_the_tour_used_every_released_command():
    def below(owner):
        return {each[len(owner) + 1 :] for each in RELEASED["declared"] if each.startswith(f"{owner} ")}

    commands = below("tiltyard") - {"rollout", "demo", *(f"demo {name}" for name in below("tiltyard demo"))}
    assert {name.replace("/", " ") for name in RELEASED["toured"]["commands used"]} == commands


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        (lambda task, repo=".", more=1, *, apply=False, other=2: None, []),
        (lambda task="", repo=".", apply=False: None, []),
        (lambda task, repo=".": None, ["run: apply is gone"]),
        (lambda task, *, repo=".", apply=False: None, ["run: 1:repo is gone"]),
        (lambda task, repo, *, apply=False: None, ["run: repo is now required"]),
        (lambda task, repo=".", *, apply=False, more: None, ["run: more is now required"]),
    ],
)
def test_only_what_would_fail_a_caller_is_a_break(changed, expected):
    released = gather(of_function("run", lambda task, repo=".", *, apply=False: None))
    assert breaks(released, gather(of_function("run", changed))) == expected


def test_a_new_table_may_have_required_keys_and_an_old_one_keeps_its_values():
    def surface(**properties):
        return gather(of_schema("file", {"properties": properties}))

    released, table = surface(risk={"enum": ["low", "high"]}), {"properties": {"a": {}}, "required": ["a"]}
    assert breaks(released, surface(risk={"enum": ["low"]}, new=table)) == ["file.risk: =high is gone"]
