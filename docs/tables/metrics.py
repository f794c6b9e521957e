"""The tables of docs/reference/metrics.md."""

from nvgpu_exporter.catalogue import GROUPS, GROUPS_ON, INFO, READINGS, Call, Field, Gpm, kind_of
from nvgpu_exporter.metrics import names


def _named(group):
    def markdown(table):
        rows = [
            (f"`{name}`", kind_of(name), ", ".join(f"`{label}`" for label in labels), text)
            for name, (labels, text) in group.items()
        ]
        return table(("metric", "type", "labels", "meaning"), rows)

    return markdown


node, gpu, health = _named(names.NODE), _named(names.GPU), _named(names.HEALTH)
mig, workloads = _named(names.MIG), _named(names.WORKLOADS)


def info(table):
    return table(("label", "value"), [("`index`", "NVML's index"), *((f"`{key}`", text) for key, text in INFO.items())])


def _source(source):
    if isinstance(source, Call):
        return source.function
    if isinstance(source, Field):
        return f"field {source.name}"
    return f"GPM {source.name}" if isinstance(source, Gpm) else source.description


def _reading_rows(readings):
    by_metric = {}
    for row in readings:
        by_metric.setdefault(row.metric, []).append(row)
    for metric, rows in by_metric.items():
        labels = []
        for position, label in enumerate(rows[0].labels, 1):
            values = dict.fromkeys(row.key.split(".")[position] for row in rows if "." in row.key)
            labels.append(f"`{label}`" + (f": {', '.join(values)}" if values else ""))
        sources = ", ".join(dict.fromkeys(_source(source) for row in rows for source in row.sources))
        yield f"`{metric}`", rows[0].kind, "; ".join(labels), rows[0].help, sources


_HEADER = ("metric", "type", "labels", "meaning", "NVML source")


def readings(table):
    parts = []
    for group, text in GROUPS.items():
        if rows := list(_reading_rows(row for row in READINGS if row.group == group and row.exported)):
            state = "" if group in GROUPS_ON else f" Off by default: `--collector.enable {group}`."
            parts.append(f"\n### `{group}`\n\n{text[0].upper()}{text[1:]}.{state}\n\n{table(_HEADER, rows)}")
    return "".join(parts)


def json_only(table):
    return table(("reading", *_HEADER[1:]), _reading_rows(row for row in READINGS if not row.exported))
