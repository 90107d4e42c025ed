import pytest

from fedmrl_cli.research import _progress


@pytest.mark.parametrize("seconds", [1, 60, 3600])
def test_the_time_left_is_right_for_rounds_of_any_length_and_unsaid_until_known(seconds, monkeypatch, capsys):
    now = 0
    monkeypatch.setattr("rich.console.monotonic", lambda: now)
    with _progress(20) as show:
        for number in range(9, 13):  # resumed after eight
            now += seconds
            show({"round": number, "validation_accuracy": 50.0 if number in (9, 12) else None})
    assert capsys.readouterr().err.strip().splitlines() == [
        "round 9/20, validation accuracy 50.00%",
        f"round 12/20, {8 * seconds} s left, validation accuracy 50.00%",
    ]
