"""A measurement's raw samples in the order taken, which show the host drift under both sides."""

from tiltyard.records.measuring import Measurement
from tiltyard.report.charts import Chart, Point, Series, axis


def samples_chart(measurement: Measurement) -> Chart:
    series = []
    for side in ("baseline", "candidate"):
        samples = [
            (number, getattr(pair, side), pair.phase) for number, pair in enumerate(measurement.pairs, 1)
        ]
        points = [
            Point(number, value, f"pair {number}, {phase}: {value:.4g}") for number, value, phase in samples
        ]
        series.append(Series(side, points))
    pairs = axis("pair, in the order taken", [0, len(measurement.pairs)], "{:.0f}".format, whole=True)
    values = [point.y for each in series for point in each.points]
    title = f"Paired samples of {measurement.metric}; the host drifted {measurement.drift:.1%}"
    return Chart(title, pairs, axis(measurement.metric.name, [0, *values], "{:.3g}".format), series)
