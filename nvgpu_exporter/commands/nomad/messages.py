"""What travels between Nomad and a device plugin. Only the numbers and types are Nomad's; the names are ours."""

from types import SimpleNamespace

from ...clients.protobuf import declare

_TABLE = {
    "Empty": {},
    "Time": {1: "int64 seconds", 2: "int32 nanos"},  # Google's Timestamp, and its Duration
    # The plugin and its options.
    "PluginInfo": {1: "int32 type", 2: "repeated string api_versions", 3: "string version", 4: "string name"},
    "Schema": {1: "Spec spec"},
    "Spec": {1: "ObjectSpec object", 3: "OptionSpec option", 9: "DefaultSpec default", 10: "LiteralSpec literal"},
    "ObjectSpec": {1: "map<string, Spec> members"},
    "OptionSpec": {1: "string name", 2: "string type"},
    "DefaultSpec": {1: "Spec primary", 2: "Spec fallback"},
    "LiteralSpec": {1: "string hcl"},
    "ConfigRequest": {1: "bytes packed"},
    # Fingerprint.
    "Fingerprint": {1: "repeated Group groups"},
    "Group": {
        1: "string vendor",
        2: "string type",
        3: "string model",
        4: "repeated Device devices",
        5: "map<string, Attribute> attributes",
    },
    "Device": {1: "string id", 2: "bool healthy", 3: "string description", 4: "Locality locality"},
    "Locality": {1: "string pci_bus_id"},
    "Attribute": {2: "oneof:value int64 number", 3: "oneof:value string text", 5: "string unit"},
    # Reserve.
    "ReserveRequest": {1: "repeated string ids"},
    "Reserved": {1: "Reservation reservation"},
    "Reservation": {1: "map<string, string> environment"},
    # Stats.
    "StatsRequest": {1: "Time interval"},
    "Stats": {1: "repeated GroupStats groups"},
    "GroupStats": {1: "string vendor", 2: "string type", 3: "string model", 4: "map<string, DeviceStats> devices"},
    "DeviceStats": {1: "Stat summary", 2: "StatTable table", 3: "Time time"},
    "StatTable": {2: "map<string, Stat> stats"},
    "Stat": {3: "Number numerator", 4: "Number denominator", 5: "Text text", 7: "string unit", 8: "string description"},
    "Number": {1: "int64 value"},
    "Text": {1: "string value"},
}

messages = SimpleNamespace(**declare(_TABLE))
