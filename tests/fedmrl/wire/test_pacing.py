import random

import pytest

from fedmrl.wire.envelope import LARGEST_PACKET
from fedmrl.wire.pacing import Pace


@pytest.mark.parametrize("sizes", [[400], [LARGEST_PACKET], [400, 400, 400, LARGEST_PACKET]])
def test_no_second_exceeds_the_limits_of_aws_iot(sizes):
    pace, chance, now, sent = Pace(100, 512 * 1024), random.Random(0), 0.0, []
    for _ in range(600):
        now += pace.delay(now) + (chance.random() < 0.01)
        sent.append((now, chance.choice(sizes)))
        pace.spend(sent[-1][1], now)
    seconds = [[size for at, size in sent if start <= at <= start + 1] for start, _ in sent]
    used = max(max(len(second) / 100, sum(second) / (512 * 1024)) for second in seconds)
    assert 0.75 < used <= 1


def test_no_limit_means_no_wait():
    pace = Pace(0, 0)
    pace.spend(10**9, 5.0)
    assert pace.delay(5.0) == 0
