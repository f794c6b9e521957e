"""Times, prices and teams, as people write and save them."""

from datetime import datetime, timezone

import pytest

from nvgpu_exporter.commands.report.coverage import Coverage, NodeData
from nvgpu_exporter.commands.report.periods import Period, parse_month, parse_time, time_zone
from nvgpu_exporter.commands.report.prices import read_prices
from nvgpu_exporter.commands.report.source import GpuUsage
from nvgpu_exporter.commands.report.teams import read_teams
from nvgpu_exporter.runtime.errors import UserError

BERLIN = time_zone("Europe/Berlin")


def utc(*parts):
    return int(datetime(*parts, tzinfo=timezone.utc).timestamp())


NOW = utc(2026, 1, 15, 12)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("2026-07-01", utc(2026, 6, 30, 22)),
        ("2026-01-02 03:04", utc(2026, 1, 2, 2, 4)),
        ("2026-01-02T03:04:05Z", utc(2026, 1, 2, 3, 4, 5)),
        ("2026-01-02T03:04:05.678-0530", utc(2026, 1, 2, 8, 34, 5)),
        ("1750003200.2", 1750003200),
        ("now-7d", NOW - 7 * 86400),
        ("36h", NOW - 36 * 3600),
        ("now", NOW),
    ],
)
def test_times(text, seconds):
    assert parse_time(text, BERLIN, NOW) == seconds


@pytest.mark.parametrize("text", ["01/02/2026", "2026-02-30", "20260102", "0001-01-01", "yesterday"])
def test_a_time_that_is_wrong_or_ambiguous_is_refused(text):
    with pytest.raises(UserError, match="is not a time"):
        parse_time(text, BERLIN, NOW)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2026-03-29T02:30", "does not exist in Europe/Berlin"),
        ("2026-10-25T02:30", r"comes twice .* 2026-10-25T02:30:00\+02:00 or 2026-10-25T02:30:00\+01:00"),
    ],
)
def test_a_time_in_the_hour_in_which_the_clocks_change_needs_an_offset(text, message):
    with pytest.raises(UserError, match=message):
        parse_time(text, BERLIN, NOW)
    assert parse_time(f"{text}+02:00", BERLIN, NOW) == parse_time(f"{text}+01:00", BERLIN, NOW) - 3600


def test_a_day_starts_once_where_the_clocks_change_at_midnight():
    havana = time_zone("America/Havana")
    starts = [parse_time(day, havana, NOW) for day in ("2026-03-08", "2026-11-01")]
    assert starts == [utc(2026, 3, 8, 5), utc(2026, 11, 1, 4)]


def test_a_month_follows_the_clocks_of_its_zone():
    assert parse_month("2026-03", BERLIN, NOW) == (utc(2026, 2, 28, 23), utc(2026, 3, 31, 22))
    assert parse_month("last", BERLIN, NOW) == (utc(2025, 11, 30, 23), utc(2025, 12, 31, 23))
    assert parse_month("this", BERLIN, utc(2026, 1, 31, 23, 30)) == parse_month("2026-02", BERLIN, NOW)


def test_the_parts_of_a_period_that_others_leave():
    assert Period(0, 10).without([Period(8, 20), Period(-5, 1), Period(3, 6), Period(4, 5)]) == [(1, 3), (6, 8)]


@pytest.mark.parametrize(("restarts", "is_partial"), [(1, False), (4, True)])
def test_short_holes_add_up_to_a_partial_bill(restarts, is_partial):
    whole = Period(0, 3600)
    holes = [Period(0, 50), Period(3550, 3600), *(Period(600 * at, 600 * at + 20) for at in range(1, restarts + 1))]
    coverage = Coverage.of(whole, {"node": NodeData(whole.without(holes))})
    assert (coverage.is_partial, coverage.gaps) == (is_partial, holes[2:] * is_partial)


def saved(folder, text, encoding="utf-8"):
    path = folder / "sheet.csv"
    path.write_bytes(text.encode(encoding))
    return path


def price(prices, model):
    return prices.charged(GpuUsage(gpu_hours=1), model).cost


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("model,price\nH100,3.5\n*,1\n", "utf-8"),
        ('"Model","Price","Note"\r\n"H100","$3.50","new, fast"\r\n,,\r\n"*","1",""', "utf-8-sig"),
        ("Prices for 2026;\r\n\r\nPrice;GPU\r\n3,50 €;h100\r\n1;*\r\n", "cp1252"),
        ("model\tprice\r\n# old: 4\r\nH100 \t 3.5\r\n*\t1\r\n", "utf-16"),
        ("model,price,reserved,term\nH100,3.5,1800/month,1 year\n*,1\n", "utf-8"),
        ("Model,GPU,Price (USD/h)\nH100,8,3.50E+00\n*,4,1\n", "utf-8"),
    ],
)
def test_a_price_list_as_it_is_saved(tmp_path, text, encoding):
    prices = read_prices(saved(tmp_path, text, encoding), [], "")
    assert [price(prices, model) for model in ("NVIDIA H100 PCIe", "Tesla T4")] == [3.5, 1]


@pytest.mark.parametrize(
    ("model", "amount"),
    [
        ("NVIDIA H100 80GB HBM3", 1),
        ("NVIDIA H100 PCIe", 2),
        ("NVIDIA H100 NVL", 9),
        ("NVIDIA A100-SXM4-80GB", 3),
        ("NVIDIA A100 80GB PCIe", 3),
        ("NVIDIA A100-PCIE-40GB", 9),
        ("NVIDIA GeForce RTX 4090", 4),
        ("Tesla V100-SXM2-32GB", 5),
    ],
)
def test_a_model_gets_the_price_of_its_name_in_a_shop(model, amount):
    flags = ["H100 SXM5=1", "NVIDIA H100 PCI-E=2", "A100 80 GB=3", "RTX4090=4", "V100 32G=5", "9"]
    assert price(read_prices(None, flags, ""), model) == amount


@pytest.mark.parametrize(("row", "model"), [("L40S 48GB", "NVIDIA L40S"), ("RTX 6000", "NVIDIA RTX PRO 6000")])
def test_a_row_that_may_mean_the_model_does_not_lose_to_the_price_for_all_others(row, model):
    with pytest.raises(UserError, match=f"the price for '{row}' .* may be meant for '{model}'"):
        price(read_prices(None, [f"{row}=2", "1"], ""), model)


def test_the_closest_name_sets_the_price_and_a_flag_wins(tmp_path):
    path = saved(tmp_path, "model,price\nA10,1\nA100,2\nA100 SXM4 80GB,3\nL4,4\n")
    prices = read_prices(path, ["l4=5", "6"], "")
    models = ["NVIDIA A10", "NVIDIA A100-PCIE-40GB", "NVIDIA A100-SXM4-80GB", "NVIDIA L4", "NVIDIA L40S"]
    assert [price(prices, model) for model in models] == [1, 2, 3, 5, 6]
    with pytest.raises(UserError, match="two prices fit"):
        price(read_prices(None, ["A100=2", "80GB=3"], ""), models[2])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("H100,3.5\n", "has no header line; start it with 'model,price'"),
        ("model,price\n", "has no prices"),
        ("model,price (2025),price (2026)\nH100,4,3\n", "line 1: two columns can be the price"),
        ("model,price\nH100,3,50\n", "line 2: it has more cells than the header"),
        ("model;price\nH100;1,250\n", "line 2: '1,250' can mean two prices"),
        ("model,price\n\nH100,-1\n", "line 3: '-1' is not a price"),
        ("model,price\nH100,NAN\n", "is not a price"),
        ("model,price (EUR per month)\nH100,1500\n", "line 2: the unit 'EUR per month' is not known"),
        ("model,price [cents/h]\nH100,250\n", "the unit 'cents/h' is not known"),
        ("model,price,unit\nH100,24,node-hour\n", "the unit 'node-hour' is not known"),
        ("model,price,billed\nH100,1500,per month\n", "the unit 'per month' is not known"),
        ("model,price,billing\nH100,1500,annual\n", "the unit 'annual' is not known"),
        ("model,price,billing\nH100,1500,USD/mo\n", "the unit 'USD/mo' is not known"),
        ("model,price,interval\nH100,1500,mo\n", "the unit 'mo' is not known"),
        ("model,price,note\nH100,0.05,GPU-minute\n", "the unit 'GPU-minute' is not known"),
        ("model,price,ccy\nL4,1,usd\nH100,450,jpy\n", "line 3 is in JPY"),
        ("Price list 2026 (USD per month)\nmodel,price\nH100,1500\n", "the unit 'Price list 2026"),
        ("Monthly prices 2026\nmodel,price\nH100,1500\n", "the unit 'Monthly prices 2026' is not known"),
        ("# EUR/day\nmodel,price\nH100,60\n", "the unit '# EUR/day' is not known"),
        ("model,price,ccy\nL4,1,EUR\nH100,3,USD\n", "line 3 is in USD"),
        ("model,price\nL4,£1\nH100,3 USD\n", "line 3 is in USD, but .* line 2 is in £"),
        ("model,price,currency\nL4,1,CAD\nH100,3,USD\n", "line 3 is in USD"),
        ("model,price (USD/h)\nH100,3€\n", "line 2 is in €"),
        ("model,price\n,2\n", "the model is missing"),
        ("model,price\nH100,1\nh100,2\n", "line 3: 'h100' has another price above"),
    ],
)
def test_a_bad_price_list_names_its_line(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read_prices(saved(tmp_path, text), [], "")


def test_teams_go_by_namespace_before_user_and_by_name_before_pattern(tmp_path):
    text = "Team;Namespace;User\r\nModèles;ml-*;\r\nOps;;root\r\nSearch;ml-search;\r\nGuests;ml-search;eve\r\n"
    teams = read_teams(saved(tmp_path, text, "cp1252"))
    owners = [("ml-llm", "root"), ("ml-search", "root"), ("ml-search", "eve"), ("", "root"), ("web", "ada")]
    assert [teams.team(*owner) for owner in owners] == ["Modèles", "Search", "Guests", "Ops", ""]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user,team\n", "has no teams"),
        ("user,team\nada,\n", "line 2: a row needs a team"),
        ("user,team\nada,A\nada,B\n", "'ada' is in team 'A' above"),
    ],
)
def test_a_bad_list_of_teams_names_its_line(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read_teams(saved(tmp_path, text))
