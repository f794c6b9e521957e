"""Advice that must be given, and advice that must not."""

import pytest

from nvgpu_exporter.health.job_advice import GpuRun, JobRun, advice


def gpu(index=0, busy=0.9, parts=None, mhz=1980, **figures):
    return GpuRun(
        node="n",
        index=str(index),
        uuid=f"GPU-{index}",
        model="NVIDIA L40S",
        busy_ratio=busy,
        busy_ratios=parts or [busy] * 8,
        mean_sm_clock_hertz=mhz * 1e6,
        max_sm_clock_hertz=1980e6,
        **figures,
    )


def told(*gpus):
    return " ".join(advice(JobRun(seconds=8 * 3600, gpus=gpus, busy_ratios=gpus[0].busy_ratios)))


@pytest.mark.parametrize(
    ("gpus", "words"),
    [
        (
            [gpu(mhz=700, throttled_ratios={"sw_power_cap": 1})],
            "n GPU 0 was throttled by the power limit, to 700 of 1,980",
        ),
        (
            [gpu(n, mhz=1700, throttled_ratios={"sw_thermal_slowdown": 0.8}) for n in range(8)],
            "8 of its 8 GPUs were throttled by heat",
        ),
        ([gpu(mhz=700)], "the driver gives no reason"),
        ([gpu(sm_active_ratio=0.08)], "SMs were only 8% active"),
        ([gpu(peak_memory_bytes=6e10), gpu(1, busy=0, peak_memory_bytes=5e8)], "It left 1 of its 2 GPUs idle."),
        ([gpu(busy=0.5, parts=[1] * 4 + [0] * 4, reclaimable_ratio=0.5)], "It ran nothing in its last 4 h."),
        ([gpu(busy=0, reclaimable_ratio=1)], "ran almost nothing"),
    ],
)
def test_what_a_job_is_told(gpus, words):
    assert words in told(*gpus)


def test_healthy_training_at_its_power_limit_is_told_nothing():
    assert told(*(gpu(n, mhz=1700, throttled_ratios={"sw_power_cap": 1}, sm_active_ratio=0.8) for n in range(8))) == ""


@pytest.mark.parametrize(
    "service",
    [
        gpu(busy=0.03, parts=[0.1, 0.1] + [0.01] * 6),
        gpu(busy=0.002),
        gpu(busy=0.03, parts=[0.1, 0.1] + [0] * 6, reclaimable_ratio=0),
    ],
)
def test_a_service_that_served_is_never_told_that_it_ran_nothing(service):
    assert told(service).startswith("Its GPUs mostly waited. A service could share one")


@pytest.mark.parametrize("others", [{"busy": 0.95}, {"busy": 0.3, "spinning_ratio": 0.65}])
def test_a_job_that_waits_for_a_checkpoint_is_not_told_to_ask_for_fewer_gpus(others):
    """Older versions counted spinning as busy."""
    ranks = [gpu(n, peak_memory_bytes=7e10, **others) for n in range(1, 8)]
    assert "fewer" not in told(gpu(busy=0.03, peak_memory_bytes=7e10), *ranks)
