"""What the reader and the simulator believe about NVML's C interface, against what a compiler makes of nvml.h."""

import ctypes
import re
import subprocess
import time
from pathlib import Path

import pynvml as nvml
import pytest

import nvgpu_exporter
from nvgpu_exporter.catalogue import CLOCK_EVENT_BITS, READINGS, Call, Field, Gpm
from nvgpu_exporter.nvml import computed, identity, lists, nvlink
from nvgpu_exporter.nvml.calls import Calls
from nvgpu_exporter.nvml.fields import Fields
from nvgpu_exporter.nvml.samples import SampleReader
from nvgpu_exporter.sim import device_calls, faults, field_calls
from nvgpu_exporter.sim.abi import handle_of
from nvgpu_exporter.sim.capture import gpu as captured_gpu
from nvgpu_exporter.sim.capture.layout import GPU as CAPTURED
from nvgpu_exporter.sim.demo import demo_machine
from nvgpu_exporter.sim.library import SimLibrary
from nvgpu_exporter.sim.world import Scenario, World
from tests.support import stub

SOURCE = "".join(path.read_text() for path in Path(nvgpu_exporter.__file__).parent.rglob("*.py"))
C_STRUCT_NAMES = {
    "c_nvmlDeviceAttributes": "nvmlDeviceAttributes_t",
    "c_nvmlGpuFabricInfoV_t": "nvmlGpuFabricInfo_v2_t",  # the version that pynvml asks for
    "c_nvmlGridLicensableFeatures_v4_t": "nvmlGridLicensableFeatures_t",
    "c_nvmlProcessInfo_v3_t": "nvmlProcessInfo_t",
}
VALUES = {
    "DOUBLE": ("dVal", 61.5),
    "UNSIGNED_INT": ("uiVal", 2**32 - 2),
    "UNSIGNED_LONG": ("ulVal", 2**63 + 1),
    "UNSIGNED_LONG_LONG": ("ullVal", 2**63 + 2),
    "SIGNED_LONG_LONG": ("sllVal", -(2**40)),
    "SIGNED_INT": ("siVal", -8),
    "UNSIGNED_SHORT": ("usVal", 2**16 - 2),
}
JUNK = 0xA5


@pytest.fixture
def in_c(tmp_path):
    """The value of each C expression."""

    def evaluate(expressions):
        expressions = list(expressions)
        lines = "".join(f'printf("%lld\\n", (long long)({each}));\n' for each in expressions)
        head = "".join(f"#include <{name}.h>\n" for name in ("nvml", "stddef", "stdio"))
        (tmp_path / "probe.c").write_text(f"{head}int main(void) {{\n{lines}}}\n")
        stub.compile_c(tmp_path / "probe.c", tmp_path / "probe")
        return dict(zip(expressions, map(int, subprocess.check_output(tmp_path / "probe").split()), strict=True))

    return evaluate


@pytest.fixture
def library():
    return SimLibrary(World(Scenario(demo_machine("node"), [], None, time.monotonic())))


@pytest.fixture(scope="module")
def prototypes():
    """The C types of each function's parameters."""
    text = re.sub(r"/\*.*?\*/|//[^\n]*", "", stub.header().read_text(), flags=re.DOTALL)
    return {
        name: [re.sub(r"\w+\s*$", "", each).strip() for each in parameters.split(",") if each.strip() != "void"]
        for name, parameters in re.findall(r"DECLDIR\s+(nvml\w+)\s*\(([^)]*)\)\s*;", text)
    }


def members(struct_type, path="", offset=0):
    """(C designator, offset, size) of each member, and of theirs. An array is followed into its second element."""
    for name, member_type, *_ in struct_type._fields_:
        here, at = path + name, offset + getattr(struct_type, name).offset
        yield here, at, ctypes.sizeof(member_type)
        if issubclass(member_type, ctypes.Array):
            member_type = member_type._type_
            here, at = f"{here}[1]", at + ctypes.sizeof(member_type)
        if hasattr(member_type, "_fields_"):
            yield from members(member_type, f"{here}.", at)


def test_every_struct_that_we_name_is_laid_out_as_in_c(in_c):
    names = {name for name in re.findall(r"\bnvml\.(\w+)", SOURCE) if hasattr(getattr(nvml, name, None), "_fields_")}
    assert len(names) >= 18
    believed = {}
    for name in names:
        c_name = C_STRUCT_NAMES.get(name, name.removeprefix("c_"))
        believed[f"sizeof({c_name})"] = ctypes.sizeof(getattr(nvml, name))
        for member, offset, size in members(getattr(nvml, name)):
            believed[f"offsetof({c_name}, {member})"] = offset
            believed[f"sizeof((({c_name} *)0)->{member})"] = size
    # pynvml makes these four bytes wide. The reader masks them, and the simulator's other three fall on padding.
    believed |= {f"sizeof(((nvmlGpuFabricInfo{version}_t *)0)->state)": 1 for version in ("", "_v2", "_v3")}

    assert believed == in_c(believed)


def test_every_constant_that_we_take_from_pynvml_is_the_headers(in_c):
    names = set(re.findall(r"\bnvml\.(\w+)", SOURCE))
    for source in (source for row in READINGS for source in row.sources):
        if isinstance(source, Call):
            names.update(argument for argument in source.args if isinstance(argument, str))
        elif isinstance(source, Field | Gpm):
            names.add(("NVML_FI_DEV_" if isinstance(source, Field) else "NVML_GPM_METRIC_") + source.name)
    names.update(name for name in vars(nvml) if name.startswith(("NVML_FI_DEV_NVLINK_", "NVML_VALUE_TYPE_")))
    believed = {name: getattr(nvml, name) for name in names if type(getattr(nvml, name, None)) is int}
    assert len(believed) >= 100

    assert believed == in_c(believed)


def test_numbers_that_we_wrote_out_are_the_headers(in_c):
    def numbered(prefix, names, **renamed):
        return [(prefix + renamed.get(name, name).upper(), number) for number, name in dict(names).items()]

    def parsed(prefix, parse, **c_names):
        return [(prefix + c_name, parse(text)) for text, c_name in c_names.items()]

    def reason(name):
        family = "Throttle" if name.startswith("hw_") else "Event"
        return f"nvmlClocks{family}Reason{name.title().replace('_', '')}"

    architectures = {number: name.split()[0] for number, name in identity._ARCHITECTURES.items()}
    actions = ("NONE", "GPU_RESET", "NODE_REBOOT", "DRAIN_P2P", "DRAIN_AND_RESET", "RECOVER_IMEX_DOMAIN", "BUS_RESET",
               "SYSTEM_REBOOT")  # fmt: skip
    link_states = {"INACTIVE": 0, "ACTIVE": 1, "SLEEP": 1, "ACTIVE_TRAFFIC_DISABLED": 0}
    believed = [
        *((reason(name), bit) for name, bit in CLOCK_EVENT_BITS.items()),
        ("nvmlClocksEventReasonAll", sum(CLOCK_EVENT_BITS.values())),
        ("2 * nvmlClocksEventReasonDisplayClockSetting - 1", computed._REASONS_OF_EVERY_DRIVER),
        *numbered("NVML_DEVICE_ARCH_", architectures),
        *numbered("NVML_GPU_VIRTUALIZATION_MODE_", identity._VIRTUALIZATION),
        *numbered("NVML_DRIVER_", identity._DRIVER_MODELS, TCC="WDM"),
        *numbered("NVML_CLOCK_", enumerate(device_calls._CLOCKS), memory="mem"),
        *numbered("NVML_TEMPERATURE_THRESHOLD_", enumerate(device_calls._THRESHOLDS), memory_max="mem_max"),
        *parsed("NVML_DEVICE_ARCH_", CAPTURED["architecture"].parse, **{n: n.upper() for n in architectures.values()}),
        *parsed("NVML_GPU_RECOVERY_ACTION_", CAPTURED["recovery_action"].parse, **{name: name for name in actions}),
        *parsed("NVML_COMPUTEMODE_", CAPTURED["compute_mode"].parse, Default="DEFAULT", Prohibited="PROHIBITED",
                Exclusive_Thread="EXCLUSIVE_THREAD", Exclusive_Process="EXCLUSIVE_PROCESS"),
        *parsed("NVML_GPU_FABRIC_STATE_", captured_gpu._FABRIC_STATE, Not_Started="NOT_STARTED",
                In_Progress="IN_PROGRESS", Completed="COMPLETED"),
        ("NVML_ERROR_GPU_IS_LOST", faults.FAULTS["lost"].change["error"]),
        ("NVML_ERROR_DRIVER_NOT_LOADED", faults.FAULTS["driver-down"].change["error"]),
        ("NVML_ERROR_GPU_IS_LOST", captured_gpu.GPU_ERRORS["GPU is lost"]),
        ("NVML_ERROR_RESET_REQUIRED", captured_gpu.GPU_ERRORS["GPU requires reset"]),
        ("NVML_ERROR_UNKNOWN", captured_gpu.UNKNOWN_ERROR),
    ]  # fmt: skip
    actual = in_c({name for name, _ in believed} | {f"NVML_NVLINK_STATE_{state}" for state in link_states})

    assert believed == [(name, actual[name]) for name, _ in believed]
    assert {actual[f"NVML_NVLINK_STATE_{state}"]: up for state, up in link_states.items()} == nvlink._IS_UP


def junk_filled(struct_type, count):
    return (struct_type * count).from_buffer_copy(bytes([JUNK]) * ctypes.sizeof(struct_type) * count)


def test_the_reader_packs_field_requests_and_unpacks_values_of_every_type(monkeypatch):
    answer = junk_filled(nvml.c_nvmlFieldValue_t, len(VALUES))
    for field, (kind, (member, number)) in zip(answer, VALUES.items(), strict=True):
        field.valueType, field.nvmlReturn, field.latencyUsec = getattr(nvml, f"NVML_VALUE_TYPE_{kind}"), 0, 1
        setattr(field.value, member, number)
    wanted, asked = [(field, 100 + field) for field in range(len(VALUES))], []

    def get_field_values(handle, count, values):
        asked.extend(
            (each.fieldId, each.scopeId) for each in (nvml.c_nvmlFieldValue_t * count.value).from_buffer(values)
        )
        ctypes.memmove(values, answer, ctypes.sizeof(answer))
        return nvml.NVML_SUCCESS

    monkeypatch.setattr(nvml, "_nvmlGetFunctionPointer", {"nvmlDeviceGetFieldValues": get_field_values}.get)

    read = Fields(Calls(1.0, None)).fetch("batch", None, wanted)

    assert asked == wanted
    assert list(read.values()) == [number for _, number in VALUES.values()]


@pytest.mark.parametrize("kind", VALUES)
def test_the_reader_unpacks_samples(monkeypatch, kind):
    samples = junk_filled(nvml.c_nvmlSample_t, 2)
    for sample, (seconds, percent) in zip(samples, [(990, 80), (999, 30)], strict=True):
        sample.timeStamp = seconds * 10**6
        setattr(sample.sampleValue, VALUES[kind][0], percent)
    value_type = getattr(nvml, f"NVML_VALUE_TYPE_{kind}")
    monkeypatch.setattr(lists, "samples", lambda *_: (value_type, bytes(samples)))
    monkeypatch.setattr(time, "time", lambda: 1000.0)

    assert SampleReader(Calls(1.0, None)).read(None)["utilization_peak_ratio"] == ((10, 0.8), (1, 0.3))


def test_the_reader_unpacks_process_records():
    process = nvml.c_nvmlProcessInfo_v3_t(pid=7, usedGpuMemory=2**40, gpuInstanceId=3, computeInstanceId=4)
    sample = nvml.c_nvmlProcessUtilizationSample_t(pid=7, timeStamp=2**50, smUtil=30, memUtil=1, encUtil=2, decUtil=3)
    assert lists.PROCESS.unpack(bytes(process)) == (7, 2**40, 3, 4)
    assert lists.PROCESS_SAMPLE.unpack(bytes(sample)) == (7, 2**50, 30, 2, 3)


def test_the_simulator_packs_field_values(library):
    fields = junk_filled(nvml.c_nvmlFieldValue_t, 3)
    wanted = (nvml.NVML_FI_DEV_NVLINK_LINK_COUNT, nvml.NVML_FI_DEV_TEMPERATURE_SHUTDOWN_TLIMIT, 9999)
    for field, field_id in zip(fields, wanted, strict=True):
        field.fieldId, field.scopeId = field_id, 0

    assert library.nvmlDeviceGetFieldValues(handle_of(0), 3, ctypes.addressof(fields)) == nvml.NVML_SUCCESS

    links, margin, unknown = fields
    assert (links.valueType, links.value.ullVal, links.latencyUsec) == (nvml.NVML_VALUE_TYPE_UNSIGNED_LONG_LONG, 18, 0)
    assert (margin.valueType, margin.value.siVal) == (nvml.NVML_VALUE_TYPE_SIGNED_INT, -8)
    assert (links.nvmlReturn, unknown.nvmlReturn) == (nvml.NVML_SUCCESS, nvml.NVML_ERROR_NOT_SUPPORTED)
    assert links.timestamp / 1e6 == pytest.approx(time.time(), abs=300)
    assert 2 ** (8 * nvml.c_nvmlFieldValue_t.scopeId.size) - 1 == field_calls._ALL_LINKS


def test_the_simulators_signatures_are_the_headers(in_c, library, prototypes):
    functions = library._functions
    types = {c_type for name in functions for c_type in prototypes[name]}
    # 5 is the compiler's class for a pointer.
    traits = in_c(each for t in types for each in (f"sizeof({t})", f"__builtin_classify_type(({t})0) == 5"))

    def letter(c_type):
        if traits[f"__builtin_classify_type(({c_type})0) == 5"]:
            return "d" if c_type == "nvmlDevice_t" else "p"
        return "i" if c_type == "int" else {4: "u", 8: "q"}[traits[f"sizeof({c_type})"]]

    signatures = {name: function.signature for name, function in functions.items()}
    assert signatures == {name: "".join(map(letter, prototypes[name])) for name in functions}


def test_the_simulator_writes_each_number_at_its_c_width(in_c, library, prototypes):
    """Too narrow would leave half of a counter to chance, and too wide would overwrite its neighbour."""
    outputs = {name: [each[:-1] for each in prototypes[name] if each.endswith("*")] for name in device_calls.FUNCTIONS}
    types = {c_type for c_types in outputs.values() for c_type in c_types}
    # 12 is the compiler's class for a struct.
    traits = in_c(each for t in types for each in (f"sizeof({t})", f"__builtin_classify_type(*({t} *)0) == 12"))
    written, widths = {}, {}
    for name, function in device_calls.FUNCTIONS.items():
        if any(t.strip() == "char" or traits[f"__builtin_classify_type(*({t} *)0) == 12"] for t in outputs[name]):
            continue
        for gpu in range(8):
            buffers = [junk_filled(ctypes.c_uint64, 2) for _ in outputs[name]]
            choices = [0] * function.signature.count("u")
            if getattr(library, name)(handle_of(gpu), *choices, *map(ctypes.addressof, buffers)) == nvml.NVML_SUCCESS:
                written[name] = [len(bytes(each).rstrip(bytes([JUNK]))) for each in buffers]
                widths[name] = [traits[f"sizeof({t})"] for t in outputs[name]]

    assert len(written) >= 40
    assert written == widths
