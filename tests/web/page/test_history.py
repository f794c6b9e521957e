"""The status page's history in real Chromium."""

import pytest
from playwright.sync_api import expect

from nvgpu_exporter.health.actions import ACTIONS
from tests.web.page.looking import PHONE, books, check_legibility, words

NONE = "\N{EN DASH}"
HOUR = {
    "times": [300, 900, 1500, 2100, 2700, 3300],
    "gpus": [{"uuid": "GPU-0", "index": 0, "memory_total_bytes": None, "power_limit_watts": 700,
              "utilization_ratio": [0] * 6, "memory_used_bytes": [None] * 6,
              "power_watts": [200, 400, None, None, 600, 0], "temperature_celsius": [40, 104, 50, 50, 50, 50]}],
    "faults": [{"id": 7, "timestamp_seconds": 900, "uuid": "GPU-0", "health": "failed", "detail": "It fell off."},
               {"id": 8, "timestamp_seconds": 901, "uuid": "GPU-0", "health": "ok", "detail": "Xid 13."}],
}  # fmt: skip


def attributes(locator, *names):
    return [tuple(each.get_attribute(name) for name in names) for each in locator.all()]


def test_a_chart_has_axes_gaps_faults_and_values_to_point_at(serve, visit):
    page = visit(serve(books=books(HOUR)).url + "/#history", timezone_id="Asia/Kathmandu", locale="en-GB")
    power = page.locator("#chart-power")
    expect(power).to_be_in_viewport()
    assert words(power).startswith("Power Mean GPU 0 800 W 600 W 400 W 200 W 0 No data 300 W")
    assert power.locator(".times text").all_text_contents() == ["5:30", "5:40", "5:50", "6:00", "6:10", "6:20"]
    assert attributes(power.locator("polyline"), "points") == [
        ("8.33,75.0 8.33,75.0 25.00,50.0",),
        ("75.00,25.0 75.00,25.0 91.67,100.0",),
    ]
    ((start, width),) = attributes(power.locator(".gap"), "x", "width")
    assert (float(start[:-1]), float(width[:-1])) == pytest.approx((100 / 3, 100 / 3))
    assert attributes(power.locator(".mark").last.locator("circle"), "cx") == [("25%",)]
    assert page.locator("#chart-utilization .gap").count() == 0  # zero is no gap
    assert attributes(page.locator("#chart-memory .gap"), "x", "width") == [("0%", "100%")]
    assert words(page.locator("#chart-temperature")).startswith("Temperature Highest GPU 0 120 °C")

    plot = power.locator(".plot")
    plot.hover(position={"x": plot.bounding_box()["width"] / 4, "y": 50})
    assert words(power.locator(".when")) == "1 Jan 1970, 5:45"
    assert page.locator(".value").all_inner_texts() == ["0%", NONE, "400 W", "104 °C"]
    power.press("ArrowRight")
    assert page.locator(".value").all_inner_texts() == ["0%", NONE, NONE, "50 °C"]
    assert page.errors == []


def test_use_is_added_up_by_name_and_an_unknown_part_stays_unknown(serve, visit):
    def row(hours, busy, **labels):
        idle = None if busy is None else hours - busy
        return {"labels": labels, "gpu_hours": hours, "busy_gpu_hours": busy, "wasted_gpu_hours": idle, "kwh": 1}

    usage = {
        "rows": [row(9, 6, container="<b>ml"), row(8, 8, namespace="ml", container="a"), row(4, None, namespace="ml"),
                 row(2, 0.5)],
        "others": row(1, 1),
        "fleet": {"A": {"gpu_hours": 20, "unallocated_gpu_hours": 1},
                  "B": {"gpu_hours": 9, "unallocated_gpu_hours": 4}},
        "hidden_labels": ["user", "command"],
    }  # fmt: skip
    page = visit(serve(books=books(HOUR, usage)).url)
    assert "Recorded: 29.0 GPU-hours. Held by nobody: 5.0. The names of users" in words(page.locator("#usage"))
    assert list(map(words, page.locator("tbody tr").all())) == [
        f"ml namespace 12.0 {NONE} {NONE} 2.0",
        "<b>ml container 9.0 6.0 3.0 1.0",
        "Hidden names 2.0 0.50 1.5 1.0",
        "Others 1.0 1.0 0 1.0",
    ]


def test_it_says_why_there_is_no_chart_or_hides_the_history(serve, visit):
    page = visit(serve(books=books({"error": "the books are busy"})).url)
    expect(page.locator("#history .card")).to_have_text("The books are busy.")
    page.goto(serve(books=books()).url)
    expect(page.locator("#history .card").first).to_have_text("Nothing was recorded in this time.")
    page.goto(serve().url)
    expect(page.locator("nav").get_by_text("History")).to_be_hidden()
    assert words(page.locator("#history")) == ""


def test_the_real_demo_on_a_phone_has_verdicts_a_week_and_the_minutes_before_a_fault(start_exporter, visit):
    exporter = start_exporter("--demo", "--demo.fault", "overheat:3")
    page = visit(exporter.url, viewport=PHONE, has_touch=True)
    expect(page.locator("#totals")).to_contain_text("1 degraded 7 OK")
    for answer in (".sick", ".free"):
        expect(page.locator(answer)).to_be_in_viewport(ratio=1)
    assert "Affected: job 48213 (research)." in words(page.locator(".sick"))
    assert words(page.locator(".gpu.degraded")).count(ACTIONS["check_cooling"]) == 1

    expect(page.locator("#chart-power .plot")).to_have_count(8)
    assert page.locator("#chart-power text").count() >= 7
    assert page.locator("#chart-power .mark.failed").count() == 1
    assert words(page.locator("tbody tr").first).startswith("serving namespace")
    check_legibility(page)

    page.locator("#history .event", has_text="Xid 79").get_by_text("The minutes before").tap()
    expect(page.get_by_text("The minutes before a fault")).to_be_in_viewport()
    assert page.locator("#chart-power .name").all_inner_texts() == ["GPU 2"]
    page.locator("#chart-memory .plot").tap()
    expect(page.locator("#chart-memory .when")).not_to_have_text("Mean")

    page.go_back()
    expect(page.locator("#chart-power .plot")).to_have_count(8)
    page.locator(".gpu").nth(5).get_by_text("History").tap()
    expect(page.locator("[aria-current]")).to_have_text(["GPU 5", "Week"])
    page.get_by_role("link", name="Day").tap()
    expect(page.locator("[aria-current]")).to_have_text(["GPU 5", "Day"])
    page.reload()
    expect(page.locator("[aria-current]")).to_have_text(["GPU 5", "Day"])
    expect(page.locator("#chart-utilization")).to_be_in_viewport()
    assert words(page.locator("#chart-utilization .value")) == "0%"
    assert page.errors == []
    assert all(url.startswith(exporter.url + "/") for url in page.requested)
