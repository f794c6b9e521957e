// Answers a JSON request per line with Grafana's own @grafana/data.
const { JSDOM } = require("jsdom");
const { window } = new JSDOM("", { url: "http://localhost/" });
Object.assign(globalThis, { window, document: window.document, localStorage: window.localStorage });
globalThis.navigator ??= window.navigator;

const data = require("@grafana/data");
const { lastValueFrom } = require("rxjs");

// Grafana's application fills these two registries at start-up.
data.standardTransformersRegistry.setInit(() =>
  Object.values(data.standardTransformers)
    .filter((transformer, place, all) => all.indexOf(transformer) === place)
    .map((transformer) => ({ id: transformer.id, name: transformer.name, transformation: async () => transformer })),
);
data.standardFieldConfigEditorRegistry.setInit(() =>
  ["unit", "decimals", "min", "max", "noValue", "mappings", "color", "thresholds", "links"].map((id) => ({
    id,
    name: id,
    path: id,
    process: (value) => value,
    shouldApply: () => true,
  })),
);

// The shape that the Prometheus data source gives a query whose format is "table".
function frame(result, refId, isOnlyQuery) {
  const labels = [...new Set(result.flatMap((series) => Object.keys(series.metric)))];
  const field = (name, type, valueOf) => ({ name, type, values: result.map(valueOf) });
  const fields = [
    field("Time", "time", (series) => series.value[0] * 1000),
    ...labels.map((label) => field(label, "string", (series) => series.metric[label] ?? "")),
    field(isOnlyQuery ? "Value" : `Value #${refId}`, "number", (series) => Number(series.value[1])),
  ];
  return data.createDataFrame({ refId, fields });
}

function fillInRow(text, { __dataContext: context }) {
  return text.replace(/\${__data\.fields\.(\w+):percentencode}/g, (_, name) =>
    encodeURIComponent(String(data.getFieldDisplayValuesProxy(context.value)[name] ?? "")),
  );
}

async function table({ panel, results }) {
  const frames = results.map((result, place) => frame(result, panel.targets[place].refId, results.length === 1));
  const shown = data.applyFieldOverrides({
    data: await lastValueFrom(data.transformDataFrame(panel.transformations, frames)),
    fieldConfig: panel.fieldConfig,
    replaceVariables: fillInRow,
    theme: data.createTheme(),
  });
  if (shown.length !== 1) throw new Error(`${shown.length} tables in place of one`);
  const [{ fields, length }] = shown;
  const text = (field, row) => data.formattedValueToString(field.display(field.values[row]));
  return Array.from({ length }, (_, row) => ({
    ...Object.fromEntries(fields.map((field) => [data.getFieldDisplayName(field, shown[0]), text(field, row)])),
    link: fields.flatMap((field) => field.getLinks({ valueRowIndex: row }))[0]?.href,
  }));
}

const requests = { table, units: () => Object.keys(data.getValueFormatterIndex()) };

(async () => {
  for await (const line of require("node:readline").createInterface({ input: process.stdin })) {
    const request = JSON.parse(line);
    try {
      console.log(JSON.stringify({ answer: await requests[request.ask](request) }));
    } catch (error) {
      console.log(JSON.stringify({ error: error.stack }));
    }
  }
})();
