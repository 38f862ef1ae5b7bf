from tests.support.provider import ScriptedProvider
from tests.support.provider_script import Fail

WRITE = """echo ready > tiltyard-check.txt; echo '{"cost_usd": 0.25}' > $TILTYARD_RESULT"""


def test_doctor_says_the_cost_and_then_tries_each_worker_within_the_cap(repo, shell):
    with ScriptedProvider(Fail(401, "this key was revoked")) as provider:
        (shell.cwd / "tiltyard.toml").write_text(f"""
            routing.monthly_cap = 0.2
            [workers]
            revoked = "api:openai:gpt-5-mini"
            absent = "claude"
            idle = "cmd:true"
            able = '''cmd:{WRITE}'''
            late = "cmd:true"
        """)
        shell.tiltyard("doctor", "--trust", env=provider.env)
        assert provider.requests == []
        result = shell.tiltyard("doctor", "--live", "--trust", "--json", env=provider.env)
    live = {one["part"][5:]: one for one in result.json["checks"] if one["part"].startswith("live ")}
    states = {name: one["state"] for name, one in live.items()}
    assert states == {"revoked": "problem", "idle": "warning", "able": "ok", "late": "warning"}
    assert "this key was revoked" in live["revoked"]["detail"]
    assert ("cost $0.25" in live["able"]["detail"], "monthly cap" in live["late"]["detail"]) == (True, True)
    assert "costs about $0.00" in " ".join(result.stderr.split())
    assert not (shell.cwd / "tiltyard-check.txt").exists()
