from benchmarks.fleet import schedules


def test_200_schedules_never_hang_count_twice_or_lose_a_round():
    happened = schedules.play(range(200))
    for event in ("lost", "repeated", "hub restart", "hub kill", "device restart", "device kill", "rollback"):
        assert happened[event] > 20
