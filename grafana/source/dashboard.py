"""What surrounds the panels: variables, links and layout."""

from .panels import DATASOURCE, Json
from .promql import GPU_INFO

_TITLES = {"fleet": "Fleet", "gpu": "GPU", "workloads": "Workloads", "job": "Job"}
_ON_TIME_RANGE_CHANGE = 2
_NATURAL_ORDER = 7


def address(name: str) -> str:
    return f"/d/nvgpu-{name}?${{datasource:queryparam}}"


def label_variable(name: str, title: str, series: str, label: str, *, multi: bool = True, every: bool = True) -> Json:
    """Grafana escapes a value for use in `=~` only if the variable has `multi` or `every`."""
    variable = {
        "type": "query",
        "name": name,
        "label": title,
        "datasource": DATASOURCE,
        "query": f"label_values({series}, {label})",
        "refresh": _ON_TIME_RANGE_CHANGE,
        "sort": _NATURAL_ORDER,
        "multi": multi,
        "includeAll": every,
    }
    return variable | ({"allValue": ".*", "current": {"text": "All", "value": "$__all"}} if every else {})


def choice_variable(name: str, title: str, choices: list[str]) -> Json:
    options = [{"text": choice, "value": choice, "selected": choice == choices[0]} for choice in choices]
    variable = {"type": "custom", "name": name, "label": title, "query": ",".join(choices)}
    return variable | {"options": options, "current": options[0]}


def text_variable(name: str, title: str, default: str) -> Json:
    current = {"text": default, "value": default}
    return {"type": "textbox", "name": name, "label": title, "query": default, "current": current}


def node_variable(*, multi: bool = True) -> Json:
    return label_variable("node", "Node", "nvidia_gpu_node_info", "node", multi=multi)


NODES_AND_GPUS = [node_variable(), label_variable("gpu", "GPU", GPU_INFO, "uuid")]


def _laid_out(panels: list[Json]) -> list[Json]:
    """Left to right, then top to bottom, on Grafana's 24 columns."""
    placed, x, y, bottom = [], 0, 0, 0
    for number, panel in enumerate(panels, 1):
        size = panel["gridPos"]
        if x + size["w"] > 24:
            x, y = 0, bottom
        placed.append({"id": number} | panel | {"gridPos": {"x": x, "y": y} | size})
        x, bottom = x + size["w"], max(bottom, y + size["h"])
    return placed


def dashboard(
    name: str, description: str, variables: list[Json], panels: list[Json], *, span: str = "1h", refresh: str = "1m"
) -> Json:
    datasource = {"type": "datasource", "name": "datasource", "label": "Data source", "query": "prometheus"}
    return {
        "uid": f"nvgpu-{name}",
        "title": f"NVIDIA GPUs: {_TITLES[name]}",
        "description": description,
        "tags": ["nvgpu-exporter"],
        "schemaVersion": 39,
        "editable": True,
        "graphTooltip": 1,
        "time": {"from": f"now-{span}", "to": "now"},
        "refresh": refresh,
        "links": [
            {"type": "link", "title": title, "url": address(other), "icon": "dashboard", "keepTime": True}
            for other, title in _TITLES.items()
            if other != name
        ],
        "templating": {"list": [datasource | {"refresh": 1}, *variables]},
        "panels": _laid_out(panels),
    }
