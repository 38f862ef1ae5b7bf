"""The adaptive selector, with judges that only name the better of two."""

from itertools import permutations
from statistics import fmean

import numpy as np
import pytest

from tiltyard import rank
from tiltyard.judging.selectors.forecast import LARGEST_FIELD

ONE_CRITERION = ["overall"]


def verdict(margin):
    return {"verdict": "first" if margin > 0 else "second" if margin < 0 else "tie"}


def texts(*merits):
    return [f"{merit} #{index}" for index, merit in enumerate(merits)]


def merits(request):
    return int(request.first.split()[0]), int(request.second.split()[0])


def honest(request):
    first, second = merits(request)
    return verdict(first - second)


def contest(seed, *, bias, noise, size=5, **options):
    """The ranking by a judge that would repeat itself, and those at the top of its round robin."""
    dice = np.random.default_rng(seed)
    merit = dice.normal(size=size)
    results = np.sign(merit[:, None] - merit + bias + dice.normal(0, noise, (size, size)))
    totals = results.sum(axis=1) - results.sum(axis=0)

    def judge(request):
        return verdict(results[merits(request)])

    ranking = rank("task", texts(*range(size)), judge=judge, criteria=ONE_CRITERION, seed=seed, **options)
    return ranking, set(np.flatnonzero(totals == totals.max()))


@pytest.mark.parametrize("bias", [1.5, -1.5])
def test_a_judge_that_favours_a_slot_still_shows_its_favourite(bias):
    contests = [contest(seed, bias=bias, noise=0.5) for seed in range(40)]
    assert fmean(ranking.order[0] in best for ranking, best in contests) >= 0.85
    assert fmean(ranking.winner is not None for ranking, _ in contests) >= 0.8
    assert fmean(ranking.calls for ranking, _ in contests) < 11


def test_a_worse_judge_is_asked_more():
    steady, erratic = (
        fmean(contest(seed, bias=bias, noise=noise)[0].calls for seed in range(15))
        for bias, noise in [(0, 0), (1.5, 1)]
    )
    assert steady + 1.5 < erratic


@pytest.mark.parametrize("concurrency", [1, 3])
def test_no_prompt_is_sent_twice_and_the_cap_holds(concurrency):
    for seed in range(4):
        ranking, _ = contest(seed, bias=0, noise=100, size=7, concurrency=concurrency)
        shown = [each.job.shown for each in ranking.comparisons]
        assert len(set(shown)) == len(shown) <= ranking.planned_calls == 18


@pytest.mark.parametrize("slot", ["first", "second"])
@pytest.mark.parametrize("size", [2, 3, 4, 8])
def test_a_judge_that_always_names_one_slot_has_no_winner(slot, size):
    ranking = rank("task", texts(*range(size)), judge=lambda _: {"verdict": slot}, criteria=ONE_CRITERION)
    assert (ranking.winner, ranking.withheld) == (None, "position_bias")


@pytest.mark.parametrize("criteria", [None, ONE_CRITERION])
@pytest.mark.parametrize("field", [(9, 9), (3, 15, 15), (15, 4, 15, 7, 2)])
def test_equals_at_the_top_are_a_tie(field, criteria):
    for seed in range(4):
        ranking = rank("task", texts(*field), judge=honest, criteria=criteria, seed=seed)
        assert ranking.withheld == "tie"
        assert [field[index] for index in ranking.tied] == [max(field)] * 2


def test_scores_are_the_round_robins_once_it_is_all_heard():
    def judge(request):
        return {"verdict": "first" if request.first == "a" else "tie"}

    ranking = rank("task", ["a", "b"], judge=judge, criteria=ONE_CRITERION)
    assert ranking.scores == pytest.approx([(20 + 10.5) / 2, (1 + 10.5) / 2])
    assert ranking.chances == [1, 0]


def test_weights_decide_between_specialists():
    def judge(request):
        return verdict(1 if request.first == request.criterion.id else -1)

    for heavy, light in permutations(["safe", "fast"]):
        criteria = [{"id": heavy, "description": heavy, "weight": 5}, {"id": light, "description": light}]
        assert rank("task", [light, heavy], judge=judge, criteria=criteria).winner == 1


def test_a_candidate_that_breaks_the_judge_takes_no_part():
    def judge(request):
        return None if 20 in merits(request) else honest(request)

    for seed in range(5):
        ranking = rank("task", texts(20, 2, 4, 6), judge=judge, criteria=ONE_CRITERION, seed=seed)
        assert (ranking.winner, ranking.unscored, ranking.scores[0], ranking.chances[0]) == (3, (0,), 0, 0)


def test_scores_count_in_full_after_an_opening_verdict():
    asked = []

    def judge(request):
        asked.append(request)
        first, second = merits(request)
        return honest(request) if len(asked) == 1 else {"score_a": first, "score_b": second}

    ranking = rank("task", texts(3, 4, 5, 17), judge=judge)
    assert ranking.winner == 3
    assert ranking.planned_calls == 12


def test_a_field_too_large_to_forecast_is_still_ranked():
    ranking = rank("task", texts(*range(LARGEST_FIELD + 1)), judge=honest, criteria=ONE_CRITERION)
    assert ranking.winner == LARGEST_FIELD
