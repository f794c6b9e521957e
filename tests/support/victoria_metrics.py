"""A real VictoriaMetrics with made-up history."""

import json
from urllib.request import urlopen

from tests.support.programs import Server, free_port, require
from tests.support.waiting import wait_for


class VictoriaMetrics(Server):
    """`samples` are (name, labels, [(seconds from `start`, value)])."""

    def __init__(self, samples, start):
        self._program = require("victoria-metrics")
        super().__init__()
        self.url = f"http://127.0.0.1:{free_port()}"
        self._series = [
            {
                "metric": {"__name__": name} | {label: value for label, value in labels.items() if value},
                "timestamps": [1000 * (start + seconds) for seconds, _ in points],
                "values": [value for _, value in points],
            }
            for name, labels, points in samples
            if points
        ]

    def start(self):
        address = self.url.removeprefix("http://")
        self.launch(self._program, f"-httpListenAddr={address}", "-storageDataPath=data", "-retentionPeriod=100y")
        wait_for(lambda: self.assert_running() or "starting http server" in self.log, "VictoriaMetrics to start")
        wait_for(self._import, "VictoriaMetrics to listen")
        wait_for(self._has_all_series, "VictoriaMetrics to index the series")

    def _import(self):
        try:
            return urlopen(f"{self.url}/api/v1/import", "\n".join(map(json.dumps, self._series)).encode()).status
        except OSError:
            return None

    def _has_all_series(self):
        urlopen(f"{self.url}/internal/force_flush").close()
        with urlopen(f"{self.url}/api/v1/series/count") as answer:
            return json.load(answer)["data"][0] >= len(
                {json.dumps(each["metric"], sort_keys=True) for each in self._series}
            )
