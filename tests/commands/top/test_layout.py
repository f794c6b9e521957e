from nvgpu_exporter.commands.top.cluster.allocations import allocations
from nvgpu_exporter.commands.top.join import join
from tests.commands.top.objects import gpushare_node, printed, rows


def test_sixteen_gpus_go_on_below_at_80_columns():
    fleet = join(None, allocations([gpushare_node("cn-beijing.192.168.1.117", 16, 32510, "192.168.1.117")], []))
    text = printed(fleet, "node", width=80)
    assert max(map(len, text.splitlines())) <= 80
    assert [cell for row in rows(text) if row[0] == "NAME" for cell in row[1:]] == [
        "IPADDRESS",
        *(f"GPU{index}" for index in range(16)),
    ]
    assert text.count("0/32510") == 16
