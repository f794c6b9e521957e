"""Grafana's panel JSON, from a line or two each."""

from string import ascii_uppercase
from typing import Any, NamedTuple

Json = dict[str, Any]
DATASOURCE = {"type": "prometheus", "uid": "${datasource}"}
GREY = "#8e8e8e"
DASHED = {"custom.lineStyle": {"fill": "dash", "dash": [10, 10]}, "custom.fillOpacity": 0}
SHARE = {"min": 0, "max": 1}


def colour(name: str) -> Json:
    return {"color": {"mode": "fixed", "fixedColor": name}}


def thresholds(*colours: tuple[float, str]) -> Json:
    """Each colour holds from its value up. A missing value gets the lowest step, so that one is grey."""
    levels = [{"value": value, "color": name} for value, name in ((None, GREY), *colours)]
    return {"color": {"mode": "thresholds"}, "thresholds": {"mode": "absolute", "steps": levels}}


def value_texts(by_value: dict[int, tuple[str, str]]) -> Json:
    """A text and a colour for each value."""
    options = {str(value): {"text": text, "color": name} for value, (text, name) in by_value.items()}
    return colour(GREY) | {"mappings": [{"type": "value", "options": options}]}


def _override(matcher: str, pattern: str, properties: Json) -> Json:
    return {
        "matcher": {"id": matcher, "options": pattern},
        "properties": [{"id": name, "value": value} for name, value in properties.items()],
    }


def _panel(
    kind: str, title: str, description: str, size: tuple[int, int], targets: list[Json], defaults: Json, options: Json
) -> Json:
    return {
        "type": kind,
        "title": title,
        "description": description,
        "gridPos": {"w": size[0], "h": size[1]},
        "datasource": DATASOURCE,
        "targets": [
            {"refId": ref, "datasource": DATASOURCE} | target
            for ref, target in zip(ascii_uppercase, targets, strict=False)
        ],
        "fieldConfig": {"defaults": defaults, "overrides": []},
        "options": options,
    }


def _with_styles(panel: Json, styles: dict[str, Json]) -> Json:
    panel["fieldConfig"]["overrides"] = [_override("byRegexp", f"/{name}/", style) for name, style in styles.items()]
    return panel


def _now(query: str) -> Json:
    # A range query's last point could be an hour old, and would still be shown as the present.
    return {"expr": query, "instant": True, "range": False}


def _over_time(queries: dict[str, str]) -> list[Json]:
    return [{"expr": query, "legendFormat": legend, "range": True} for legend, query in queries.items()]


def row(title: str) -> Json:
    return {"type": "row", "title": title, "collapsed": False, "panels": [], "gridPos": {"w": 24, "h": 1}}


def stat(title: str, description: str, unit: str, query: str, style: Json | None = None, *, width: int = 3) -> Json:
    defaults = {"unit": unit, "noValue": "n/a"} | colour("text") | (style or {})
    options = {
        "reduceOptions": {"calcs": ["last"], "values": False},
        "colorMode": "value",
        "graphMode": "none",
        "textMode": "value",
    }
    return _panel("stat", title, description, (width, 3), [_now(query)], defaults, options)


def graph(
    title: str,
    description: str,
    unit: str,
    queries: dict[str, str],
    *,
    styles: dict[str, Json] | None = None,
    empty: str = "Not reported",
    width: int = 12,
    stacked: bool = False,
    **axis: float | None,
) -> Json:
    """`queries` are by legend, and `styles` by a regular expression for the legend."""
    custom = {
        "fillOpacity": 40 if stacked else 6,
        "showPoints": "never",
        "spanNulls": False,
        "stacking": {"mode": "normal" if stacked else "none"},
    }
    scale = {name: value for name, value in ({"min": 0} | axis).items() if value is not None}
    defaults = {"unit": unit, "noValue": empty, "color": {"mode": "palette-classic"}, "custom": custom} | scale
    options = {
        "legend": {"showLegend": True, "displayMode": "list", "placement": "bottom"},
        "tooltip": {"mode": "multi", "sort": "desc"},
    }
    panel = _panel("timeseries", title, description, (width, 8), _over_time(queries), defaults, options)
    return _with_styles(panel, styles or {})


def timeline(title: str, description: str, queries: dict[str, str], style: Json, *, styles: dict[str, Json]) -> Json:
    defaults = {"unit": "short", "noValue": "Not reported", "custom": {"fillOpacity": 80, "lineWidth": 0}} | style
    options = {"mergeValues": True, "showValue": "never", "rowHeight": 0.8, "legend": {"showLegend": False}}
    panel = _panel("state-timeline", title, description, (12, 8), _over_time(queries), defaults, options)
    return _with_styles(panel, styles)


class Column(NamedTuple):
    """A label of the table's queries, or with `unit`, a query of its own."""

    title: str
    source: str
    unit: str = ""
    style: Json | None = None


def table(
    title: str,
    description: str,
    columns: list[Column],
    *,
    rows: str = "",
    more_labels: str = "",
    sort: str = "",
    ascending: bool = False,
    empty: str = "Not reported",
    size: tuple[int, int] = (24, 8),
) -> Json:
    """Queries are merged on their labels. Rows go from high to low by the column `sort`, else by the query `rows`.

    `more_labels` is a query that only adds labels to the rows.
    """
    queries = [query for query in (rows, more_labels) if query] + [column.source for column in columns if column.unit]

    def field(source: str) -> str:
        if source not in queries:
            return source
        return f"Value #{ascii_uppercase[queries.index(source)]}" if len(queries) > 1 else "Value"

    titles = {field(column.source): column.title for column in columns}
    order = next((column.source for column in columns if column.title == sort), rows)
    # Without the unit `string`, Slurm job 48213 would read "48.2 K".
    defaults = {"unit": "string", "noValue": empty, "custom": {"filterable": True, "minWidth": 70}} | colour("text")
    targets = [_now(query) | {"format": "table"} for query in queries]
    panel = _panel("table", title, description, size, targets, defaults, {"showHeader": True, "cellHeight": "sm"})
    panel["fieldConfig"]["overrides"] = [
        _override("byName", title, ({"unit": unit, "noValue": "n/a"} if unit else {"noValue": "-"}) | (style or {}))
        for title, _, unit, style in columns
    ]
    places = {name: place for place, name in enumerate(titles)}
    panel["transformations"] = [
        {"id": "merge", "options": {}},
        {"id": "sortBy", "options": {"sort": [{"field": field(order), "desc": not ascending}]}},
        {"id": "filterFieldsByName", "options": {"include": {"names": list(titles)}}},
        {"id": "organize", "options": {"indexByName": places, "renameByName": titles}},
    ]
    return panel
