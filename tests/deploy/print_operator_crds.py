"""Prints CRDs for ServiceMonitor and PrometheusRule. .ci/install runs it where cloudcoil's models are installed."""

import json

from cloudcoil.models.prometheus_operator import v1

GROUP = "monitoring.coreos.com"


def structural(schema, definitions):
    """Pydantic's JSON schema in the form that Kubernetes takes: no references, and one type for each field."""
    if "$ref" in schema:
        return structural(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if "anyOf" in schema:
        choices = [choice for choice in schema["anyOf"] if choice.get("type") != "null"]
        return structural(choices[0], definitions) if len(choices) == 1 else {"x-kubernetes-int-or-string": True}
    result = {key: schema[key] for key in ("type", "enum", "pattern", "required", "minLength") if key in schema}
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            result[key] = structural(schema[key], definitions)
    if "properties" in schema:
        result["properties"] = {name: structural(field, definitions) for name, field in schema["properties"].items()}
    return result


def crd(kind):
    schema = getattr(v1, f"{kind}Spec").model_json_schema()
    root = {"type": "object", "properties": {"spec": structural(schema, schema["$defs"])}}
    plural = f"{kind.lower()}s"
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": root}}],
        },
    }


print(json.dumps({"apiVersion": "v1", "kind": "List", "items": [crd("ServiceMonitor"), crd("PrometheusRule")]}))
