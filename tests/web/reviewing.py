"""A review site on results whose new side always says "fresh"."""

from pathlib import Path

from tests.release import files
from tests.support.websites import serving
from tiltyard.cli.serving import open_desk
from tiltyard.release.evidence.load import Reading
from tiltyard.web.access import Access
from tiltyard.web.review.app import review_site

LABELS = Path("reviews.csv")


def results(count, **cells):
    cells = {"output": ("stale", "fresh"), "variant": ("terse-v7", "warm-v1"), "input": "Say it.", **cells}
    return files.pairs(count, prefix="=challenger-", **cells)


def desk_for(rows, rubric=None, wanted=1, policy=None):
    return open_desk([files.write("results.csv", rows)], policy, Reading(), rubric, LABELS, wanted=wanted)


def reviewing(rows, **options):
    return serving(review_site(desk_for(rows, **options), Access()))


def verdict_on(rows):
    return files.compare(
        files.gather(
            [files.write("results.csv", rows)],
            files.write("policy.yaml", {"blocking_checks": ["safe"]}),
            [LABELS],
        )
    )
