import pytest

from accelbench.accelerators.telemetry import Reading, Summary
from accelbench.benchmark_spec import Timed

WINDOW = Timed(20, 80, samples_per_second=1200, energy_metric="energy_to_train")


def device(times=range(101), **levels):
    """A level is a number, or a function of the time."""
    levels = dict(zip(Reading._fields[1:], (90, 500, 300, 60, 1500, 0), strict=True)) | levels
    return [
        Reading(time, **{k: v(time) if callable(v) else v for k, v in levels.items()})
        for time in times
    ]


def summary(*devices, timed=WINDOW, lowered=None):
    named = {f"GPU {n}": each for n, each in enumerate(devices)}
    return Summary("gpu", named, 1, timed, lowered or {})


def values(*devices, timed=WINDOW):
    return {sample.metric: sample.value for sample in summary(*devices, timed=timed).samples()}


def test_energy_is_the_power_of_all_devices_over_the_timed_part():
    ramp = device(watts=lambda time: 2 * time, celsius=lambda time: time)
    assert values(ramp, device()) == pytest.approx(
        {
            "gpu_utilization": 90,
            "gpu_power": 200,
            "gpu_clock": 1500,
            "gpu_peak_memory": 500,
            "gpu_peak_temperature": 80,
            "throttled_time": 0,
            "power_limited_time": 0,
            "energy_to_train": 80**2 - 20**2 + 300 * 60,
            "samples_per_joule": 3,
        }
    )
    assert values(ramp, timed=None)["energy"] == pytest.approx(100**2)


def test_readings_count_by_the_time_that_they_stand_for():
    crowded = device(
        [*(n / 10 for n in range(500)), *range(50, 101)], watts=lambda t: 100 * (t < 50)
    )
    assert values(crowded)["gpu_power"] == pytest.approx(50, abs=0.2)


@pytest.mark.parametrize(
    "other", [device(watts=None), device(range(50)), device([*range(30), *range(60, 101)]), []]
)
def test_there_is_no_energy_if_a_device_or_much_of_the_time_is_missing(other):
    found = values(device(), other)
    assert not found.keys() & {"energy_to_train", "samples_per_joule"}
    assert found["gpu_power"] == 300


def test_a_chip_that_gives_no_reasons_has_no_throttled_time():
    bare = device(watts=None, celsius=None, megahertz=None, reasons=None)
    assert values(bare).keys() == {"gpu_utilization", "gpu_peak_memory"}


def test_throttling_is_told_from_idling_and_from_locked_clocks():
    assert summary(device(reasons=0x1), device(reasons=0x2)).warnings() == {}
    hot = device(reasons=lambda time: 0x24 if 30 <= time < 42 or time > 90 else 0)
    assert values(device(), hot)["throttled_time"] == 12
    assert summary(device(), hot).warnings() == {
        "throttled": "GPU 1 was throttled for 12 of 60 s, by heat"
    }


def test_the_default_power_limit_is_no_throttling_and_a_lowered_one_is():
    busy, idle = device(reasons=0x4), device()
    assert values(busy, idle).items() >= {("power_limited_time", 60), ("throttled_time", 0)}
    lowered = {"GPU 1": "a low limit"}
    assert summary(busy, idle, lowered=lowered).warnings() == {}
    assert summary(idle, busy, lowered=lowered).warnings() == {
        "throttled": "GPU 1 was throttled for 60 of 60 s, by a low limit"
    }


def test_an_uneven_load_names_both_ends():
    assert summary(device(), device(utilization=80)).warnings() == {}
    assert summary(device(), device(utilization=40), device(utilization=None)).warnings() == {
        "unevenly_loaded": "GPU 1 was busy 40% of the time, and GPU 0 90%"
    }
