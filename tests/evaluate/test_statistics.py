import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from jaxmem.evaluate.statistics import (
    average_interval,
    mean_interval,
    ratio_interval,
    share_interval,
)
from jaxmem.evaluate.strata.summary import half_life


@given(st.lists(st.booleans(), min_size=1, max_size=200))
def test_one_group_gives_wilsons_interval(hits):
    expected = stats.binomtest(sum(hits), len(hits)).proportion_ci(method="wilson")
    assert share_interval(hits, [0] * len(hits)) == pytest.approx(tuple(expected))


def test_intervals_cover_the_truth_when_groups_differ():
    generator = np.random.default_rng(0)
    groups = np.repeat(np.arange(6), 30)
    covered = {"grouped": 0, "pooled": 0}
    for _ in range(400):
        hits = generator.random(180) < generator.beta(3, 2, size=6)[groups]
        for name, labels in (("grouped", groups), ("pooled", groups * 0)):
            low, high = share_interval(hits, labels)
            covered[name] += low <= 0.6 <= high
    assert covered["grouped"] / 400 > 0.93
    assert covered["pooled"] / 400 < 0.75


def test_intervals_of_a_ratio_and_an_average_cover_the_truth():
    generator = np.random.default_rng(0)
    ratios = averages = 0
    for _ in range(400):
        samples = [generator.random(60) < truth for truth in (0.3, 0.75)]
        top, bottom = (sample.mean() for sample in samples)
        intervals = [share_interval(sample, [0] * 60) for sample in samples]
        low, high = ratio_interval(top, intervals[0], bottom, intervals[1])
        ratios += low <= 0.4 <= high
        low, high = average_interval([top, bottom], intervals)
        averages += low <= 0.525 <= high
    assert 0.92 < ratios / 400 < 0.98
    assert 0.92 < averages / 400 < 0.98


def test_edges():
    assert share_interval([], []) is None
    assert ratio_interval(0, (0, 0.1), 1, (0.9, 1))[0] == 0
    assert ratio_interval(0.5, (0.4, 0.6), 0, (0, 0.1)) is None
    assert mean_interval([0.2, 0.4], ["a", "a"]) is None


def test_the_bootstrap_resamples_whole_groups():
    values = np.random.default_rng(0).normal(size=200)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert mean_interval(values) == pytest.approx(tuple(expected), abs=0.015)
    copies = mean_interval(np.repeat(values, 5), np.repeat(np.arange(200), 5))
    assert copies == pytest.approx(mean_interval(values))


def test_half_life_is_the_first_crossing():
    assert half_life([(0, 1), (3, 0.75), (15, 0.25), (31, 0.9), (63, 0)]) == 7
    assert half_life([(0, 1), (4, 0.5)]) == 4
    assert half_life([(0, 1), (4, 0.51)]) is None
