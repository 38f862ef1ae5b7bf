import pytest

from tests.live.tools import SMALL
from tiltyard import rank
from tiltyard.records.providers import ModelSettings, Provider

pytestmark = pytest.mark.live

TASK = "What is the capital of France?"
ANSWERS = ["Lyon.", "Paris.", "Berlin."]


def test_a_small_model_that_always_answers_a_is_reported_as_biased(local_models):
    ranking = rank(TASK, ANSWERS, judge=f"local:{SMALL}", criteria={"Correctness": "The answer is true."})
    replies = [comparison.replies for comparison in ranking.comparisons]
    bias = ranking.position_bias
    assert bias and bias.first_won >= 3 and bias.second_won == 0, replies
    assert ranking.winner is None
    assert "position bias" in ranking.warnings[0]


def test_a_real_server_holds_a_small_model_to_the_reply_format(llama_server):
    models = ModelSettings(providers={"llama": Provider(base_url=llama_server)})
    ranking = rank(TASK, ANSWERS[:2], judge="api:llama:smollm2", criteria=["True"], models=models)
    assert ranking.comparisons and not ranking.unscored, ranking.warnings
