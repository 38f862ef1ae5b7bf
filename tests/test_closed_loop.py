from pathlib import Path


def test_routes_settle_follow_a_decline_and_pass_to_a_vetted_newcomer(shell):
    demo = shell.tiltyard("demo", "route", "--json", env={"TMPDIR": str(shell.home)}, timeout=900).json
    assert "Cost per accepted task" in Path(demo["report"]).read_text()
    learning, decline, vetting, takeover = demo["acts"]
    openers = [outcome["waves"][0] for outcome in learning["outcomes"]]
    assert [len(opener) for opener in openers[:3]] == [2, 2, 2]
    assert [len(opener) for opener in openers[-6:]].count(1) >= 4
    assert (learning["first_choice"]["bugfix"], learning["first_choice"]["docs"]) == ("cheap", "cheap")
    assert (decline["first_choice"]["bugfix"], decline["first_choice"]["docs"]) == ("strong", "cheap")
    assert vetting["verdict"] == "promote"
    assert (takeover["first_choice"]["bugfix"], takeover["first_choice"]["docs"]) == ("newcomer", "cheap")
    assert any(outcome["winner"] == "newcomer" for outcome in takeover["outcomes"])
    assert all(outcome["winner"] for act in (learning, decline, takeover) for outcome in act["outcomes"])
