"""The committed JSON: current, complete, and of the shape that Grafana's own types describe."""

import json
import subprocess

import pytest

from grafana.source import FILES
from grafana.source.shared_panels import OWNER
from nvgpu_exporter.model import Owner
from tests.grafana.viewer import NAMES, load, panels
from tests.support.programs import require

PLUGINS = {"stat": "Stat", "table": "Table", "timeseries": "TimeSeries", "state-timeline": "StateTimeline"}
# JSON has strings where Grafana's types have enums, and leaves out what has a default.
TYPES = """
import type { Dashboard, FieldConfig, TableFieldOptions } from "@grafana/schema";
type Json<T> = T extends string ? `${T}` : T extends number ? number : T extends (infer Item)[] ? Json<Item>[]
    : T extends object ? { [Key in keyof T]?: Json<T[Key]> } : T;
type PrometheusAnnotations = { annotations?: { list: { expr: string; titleFormat: string; useValueForTime: true }[] } };
type Field<Custom> = Json<Omit<FieldConfig, "custom"> & { custom: Custom }>;
"""


def field_configs(panel):
    """The defaults, and each override in the same shape."""
    yield panel["fieldConfig"]["defaults"]
    for override in panel["fieldConfig"]["overrides"]:
        values = {item["id"]: item["value"] for item in override["properties"]}
        custom = {name.removeprefix("custom."): values.pop(name) for name in list(values) if "." in name}
        yield values | {"custom": custom}


def typescript(dashboard):
    lines = [TYPES]
    for plugin in PLUGINS.values():
        module = f"@grafana/schema/dist/esm/raw/composable/{plugin.lower()}/panelcfg/x/{plugin}PanelCfg_types.gen"
        lines.append(f'import type * as {plugin} from "{module}";')
    typed = [("Json<Dashboard> & PrometheusAnnotations", dashboard)]
    for panel in dashboard["panels"]:
        if plugin := PLUGINS.get(panel["type"]):
            custom = {"Stat": "never", "Table": "TableFieldOptions"}.get(plugin, f"{plugin}.FieldConfig")
            typed.append((f"Json<{plugin}.Options>", panel["options"]))
            typed += [(f"Field<{custom}>", config) for config in field_configs(panel)]
    return "\n".join(lines + [f"({json.dumps(value)}) satisfies {kind};" for kind, value in typed])


@pytest.fixture(scope="module")
def type_errors(node_modules, tmp_path_factory):
    """By file. `spoiled` has three mistakes."""
    folder = tmp_path_factory.mktemp("types")
    (folder / "node_modules").symlink_to(node_modules)
    sources = {name: typescript(load(name)) for name in NAMES}
    sources["spoiled"] = (
        sources["fleet"]
        .replace('"graphTooltip"', '"graphToolTip"')
        .replace('"placement": "bottom"', '"placement": "below"')
        .replace('"fillOpacity"', '"filOpacity"')
    )
    for name, source in sources.items():
        (folder / f"{name}.ts").write_text(source)
    flags = ["--noEmit", "--strict", "--skipLibCheck", "--module", "preserve", "--lib", "es2020"]
    command = [require("node"), node_modules / "typescript/bin/tsc", *flags, *(f"{name}.ts" for name in sources)]
    report = subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout
    assert report.startswith(tuple(sources)), report
    return {name: "\n".join(line for line in report.splitlines() if line.startswith(name)) for name in sources}


def test_the_committed_files_are_what_the_source_gives():
    for path, text in FILES.items():
        assert path.read_text() == text, "run: python3 -m grafana.source"


@pytest.mark.parametrize("name", NAMES)
def test_every_query_is_short_enough_to_edit_and_names_its_metrics(name):
    for title, panel in panels(name).items():
        assert max(len(target["expr"]) for target in panel["targets"]) <= 500, title
    assert "__name__" not in json.dumps(load(name)), "Google's and Azure's services refuse that"


def test_each_owner_label_has_a_column():
    assert sorted(column.source for column in OWNER) == sorted(Owner._fields)


@pytest.mark.parametrize("name", NAMES)
def test_it_fits_grafanas_types(type_errors, name):
    assert type_errors[name] == ""


@pytest.mark.parametrize("mistake", ["graphToolTip", "below", "filOpacity"])
def test_the_type_check_finds_a_mistake(type_errors, mistake):
    assert mistake in type_errors["spoiled"]


@pytest.mark.parametrize("name", NAMES)
def test_every_panel_has_a_description_and_units_that_grafana_knows(ask_grafana, name):
    known = ask_grafana("units")
    for title, panel in panels(name).items():
        assert panel["description"].endswith("."), title
        assert "unit" in panel["fieldConfig"]["defaults"], title
        for unit in (config["unit"] for config in field_configs(panel) if "unit" in config):
            assert unit in known or unit.startswith(("prefix:", "suffix:")), title


@pytest.mark.parametrize("name", NAMES)
def test_panels_fill_the_grid_without_gaps_or_overlaps(name):
    cells = [
        (x, y)
        for place in (panel["gridPos"] for panel in load(name)["panels"])
        for x in range(place["x"], place["x"] + place["w"])
        for y in range(place["y"], place["y"] + place["h"])
    ]
    assert sorted(cells) == [(x, y) for x in range(24) for y in range(len(cells) // 24)]


@pytest.mark.parametrize("name", NAMES)
def test_it_imports_as_it_is_and_links_to_the_others(name):
    dashboard = load(name)
    assert not {"id", "__inputs"} & set(dashboard)
    assert {"datasource", "node"} <= {variable["name"] for variable in dashboard["templating"]["list"]}
    assert {panel["datasource"]["uid"] for panel in panels(name).values()} == {"${datasource}"}
    others = {f"/d/{load(other)['uid']}" for other in NAMES if other != name}
    assert {link["url"].partition("?")[0] for link in dashboard["links"]} == others
