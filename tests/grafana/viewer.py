"""What Grafana's server would do with a dashboard: fill in its variables, and ask a real Prometheus."""

import json
import re

from tests.support.programs import ROOT

NAMES = ("fleet", "gpu", "workloads", "job")
# These list what is wrong, so they are empty while all is well.
MAY_BE_EMPTY = {"Next steps", "Affected", "Down now", "Faults", "Node faults", "Allocated but unused"}
PANEL_PIXELS = 900


def load(name):
    return json.loads((ROOT / "grafana" / f"{name}.json").read_text())


def panels(name):
    listed = [panel for panel in load(name)["panels"] if panel["type"] != "row"]
    by_title = {panel["title"]: panel for panel in listed}
    assert len(by_title) == len(listed), "two panels share a title, so one would go untested"
    return by_title


def _as_regex(values):
    escaped = [re.sub(r"[$^*{}\[\]'+?.()|]", r"\\\\\g<0>", value) for value in values]
    return escaped[0] if len(escaped) == 1 else f"({'|'.join(escaped)})"


class View:
    """A dashboard, open with the `chosen` values of its variables. The others keep their defaults."""

    def __init__(self, prometheus, name, end, *, range_seconds=60, step_seconds=1, **chosen):
        self.prometheus, self.panels = prometheus, panels(name)
        self._end = end
        self._span = {"start": end - range_seconds, "end": end}
        self._step_seconds = step_seconds
        self._texts = {"__range": f"{range_seconds}s", "__range_s": str(range_seconds)}
        self._texts |= {"__rate_interval": f"{max(60, 4 * step_seconds)}s"}
        self.options = {}
        for variable in load(name)["templating"]["list"]:
            if variable["type"] != "datasource":
                self._texts[variable["name"]] = self._choose(variable, chosen.pop(variable["name"], None))
        assert not chosen, "no such variable"

    def _choose(self, variable, choice):
        if variable["type"] != "query":
            return choice or variable["current"]["value"]
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", self._filled(variable["query"])).groups()
        options = self.prometheus.api(f"label/{label}/values", **{"match[]": series}, **self._span)
        self.options[variable["name"]] = options
        if choice is None and variable["includeAll"]:
            return variable.get("allValue") or _as_regex(options)
        values = [choice] if isinstance(choice, str) else choice or options[:1]
        assert set(values) <= set(options), f"the drop-down {variable['name']} does not offer {values}"
        return _as_regex(values) if variable["multi"] or variable["includeAll"] else values[0]

    def _filled(self, query):
        return re.sub(r"\$([a-z_]\w*)", lambda match: self._texts[match[1]], query)

    def ask(self, target, step_seconds=0):
        query = {"query": self._filled(target["expr"]), "stats": "all"}
        if target.get("instant"):
            return self.prometheus.api("query", time=self._end, **query)
        return self.prometheus.api("query_range", step=max(step_seconds, self._step_seconds), **self._span, **query)

    def answers(self, title):
        panel = self.panels[title]
        step_seconds = (self._span["end"] - self._span["start"]) / panel.get("maxDataPoints", PANEL_PIXELS)
        return [self.ask(target, step_seconds) for target in panel["targets"]]

    def results(self, title):
        return [answer["result"] for answer in self.answers(title)]

    def empty_panels(self):
        """Those with no data at all. It runs every query, and fails on an error."""
        return {title for title in self.panels if not any(self.results(title))}

    def stat(self, title):
        (result,) = self.results(title)
        assert len(result) <= 1, result
        return float(result[0]["value"][1]) if result else None

    def lines(self, title):
        """A graph's values by legend."""
        lines = {}
        for target, result in zip(self.panels[title]["targets"], self.results(title), strict=True):
            for series in result:
                parts = re.split(r"{{(\w+)}}", target["legendFormat"])
                parts[1::2] = [series["metric"].get(label, "") for label in parts[1::2]]
                legend = " ".join("".join(parts).split())
                assert legend not in lines, f"{title} has two lines called {legend}"
                lines[legend] = [float(value) for _, value in series["values"]]
        return lines
