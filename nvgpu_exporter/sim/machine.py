"""What the simulator simulates: plain data, in NVML's own units. A missing key is NOT_SUPPORTED."""

from __future__ import annotations

from typing import TypedDict


class SimProcess(TypedDict, total=False):
    """A process on a simulated GPU."""

    pid: int
    kinds: list[str]  # compute, graphics, mps
    memory_bytes: int
    gpu_instance: int
    compute_instance: int
    utilization_share: float  # its part of the GPU's utilization; without it, the driver has no per-process figure
    video_share: float  # its part of the encoder's and decoder's utilization
    sample_age_seconds: float  # of its newest utilization sample; on a shared GPU, several seconds
    owner: dict[str, str]  # fields of `Owner`


class SimMigDevice(TypedDict, total=False):
    """A MIG device of a simulated GPU."""

    slot: int  # NVML's index among the GPU's MIG devices
    gpu_instance: int
    compute_instance: int
    uuid: str
    profile: str
    slices: int
    memory_total: int  # bytes, like the five below
    memory_reserved: int
    memory_used: int
    memory_free: int
    bar1_total: int
    bar1_used: int
    gpm: dict[str, float]


class SimLoad(TypedDict):
    """A load that varies with time: `mean + swing * sin(2 pi t / period_seconds + phase)`, from 0 to 1.

    Utilization, power, energy, temperatures, fans, GPM and NVLink traffic then follow the load. The values that the
    GPU gives for them are those at full load, or at the start for a counter.
    """

    mean: float
    swing: float
    period_seconds: float
    phase: float


class SimGpu(TypedDict, total=False):
    """A simulated GPU."""

    uuid: str
    name: str
    minor_number: int
    serial: str
    vbios_version: str
    part_number: str
    pci_bus_id: str
    pci_device_id: int
    pci_subsystem_id: int
    architecture: int  # NVML_DEVICE_ARCH_*
    compute_capability: list[int]  # major, minor
    virtualization: int  # NVML_GPU_VIRTUALIZATION_MODE_*
    driver_model: list[int]  # current, pending: NVML_DRIVER_*
    uptime_seconds: int
    compute_mode: int  # NVML_COMPUTEMODE_*
    persistence_mode: int
    display_attached: int
    display_active: int
    mig_mode: list[int]  # current, pending
    ecc_mode: list[int]  # current, pending
    gsp_mode: list[int]  # current, default
    c2c_mode: int
    accounting_mode: int
    accounting_buffer_size: int
    vgpu_licensed: int
    vgpu_unrestricted: int  # it runs at full speed without a licence, so no feature counts as enabled

    memory_total: int  # bytes, like the five below
    memory_reserved: int  # without it, the driver has only the first version of the memory call
    memory_used: int  # without the reserve; change it with `processes`, since the reader expects each to hold memory
    memory_free: int
    bar1_total: int
    bar1_used: int

    utilization: int  # percent, like the five below
    memory_utilization: int
    encoder_utilization: int
    decoder_utilization: int
    jpeg_utilization: int
    ofa_utilization: int
    encoder_sessions: int
    encoder_fps: int
    encoder_latency: int  # microseconds
    samples: dict[str, list[list[float]]]  # "utilization" or "power": [Unix seconds, value], beside those of `load`

    power_usage: int  # milliwatts, like the seven below; defaults to the average, else the instant value
    power_average: int
    power_instant: int
    power_limit: int  # the enforced one
    power_requested_limit: int
    power_default_limit: int
    power_min_limit: int
    power_max_limit: int
    energy: int  # millijoules
    performance_state: int

    temperature: int  # degrees Celsius, like the four below
    memory_temperature: int
    temperature_margin: int
    thresholds: dict[str, int]  # shutdown, slowdown, gpu_max, memory_max
    margin_thresholds: dict[str, int]  # the same four, as T.Limit
    fans: list[int]  # percent

    clocks: dict[str, int]  # MHz: graphics, sm, memory, video
    max_clocks: dict[str, int]
    clock_events: int  # NVML's bits
    clock_events_supported: int
    clock_event_nanoseconds: dict[str, int]  # by the catalogue's `reason`

    pcie_generation: int
    pcie_generation_max: int
    pcie_gpu_generation_max: int
    pcie_width: int
    pcie_width_max: int
    pcie_replays: int
    pcie_errors: dict[str, int]  # correctable, non_fatal, fatal
    pcie_throughput: dict[str, int]  # KB/s: tx, rx

    ecc_errors: dict[str, int]  # corrected.volatile, corrected.aggregate, uncorrected.volatile, uncorrected.aggregate
    ecc_locations: dict[str, int]  # as uncorrected.aggregate.sram; a location alone is corrected and volatile
    sram_errors: dict[str, int]  # by the keys of the catalogue's SRAM_ERRORS
    remapped_rows_inactive: list[int]  # correctable, uncorrectable
    remapped_rows: list[int]  # correctable, uncorrectable, pending, failed
    retired_pages: dict[str, int]  # single_bit, double_bit
    retirement_pending: int
    recovery_action: int
    reset_required: int  # with the next, what drivers before 570 have in place of the recovery action
    drain_and_reset_recommended: int
    sram_threshold_exceeded: int
    repair_pending: list[int]  # channel, TPC
    memory_unrepairable: int

    nvlink_states: list[int]  # per link: NVML_NVLINK_STATE_*
    nvlink_kib: dict[str, int]  # per link: tx, rx
    nvlink_errors: dict[str, int]  # all on link 0: replay, recovery, crc, receive
    fabric: list[int]  # state (NVML_GPU_FABRIC_STATE_*), status (an NVML return code)
    fabric_health: int  # NVML_GPU_FABRIC_HEALTH_SUMMARY_*
    fabric_health_mask: int
    fabric_clique_id: int
    fabric_cluster_uuid: str

    mig_slots: int
    mig_devices: list[SimMigDevice]
    gpm: dict[str, float]  # by NVML_GPM_METRIC_ name: percent or MiB/s
    processes: list[SimProcess]
    allocations: list[dict[str, str | int]]  # fields of `Allocation`
    has_xid_events: bool
    error: int  # an NVML return code that every call on it gives; with a `uuid`, the identity calls still answer
    failing: dict[str, int]  # NVML return codes of single values, by key: `temperature`, `clocks/sm`
    load: SimLoad
    work_ends_seconds: float  # age from which power, heat and traffic are those of no load
    full_load: dict[str, int]  # set by the simulator itself


class Machine(TypedDict, total=False):
    """A simulated node: its driver and its GPUs."""

    driver_version: str
    cuda_version: int  # 12040 is 12.4
    gpus: list[SimGpu]


class Change(TypedDict, total=False):
    """One change to the machine: new values, an Xid, or a fault of some calls."""

    gpu: int  # index in the machine's list; without it, every GPU, and the calls that name none
    call: str  # C function names, as a glob such as `nvmlDeviceGetTemperature*`; without it, every call
    at: float  # Unix time from which it applies; an Xid needs one
    until: float
    set: dict[str, object]  # keys of `SimGpu`; null removes one. The value then no longer follows `load`
    xid: int
    times: int  # how many of that Xid
    error: int  # an NVML return code
    field: int  # with `error` or `delay_seconds`: only this field id or GPM metric id
    delay_seconds: float
    queued: bool  # with `delay_seconds`: the call holds the driver's one lock meanwhile, so such calls take turns
    spares_first_open: bool  # applies only in processes that open the driver after the first
    hang: bool  # until the change is withdrawn
    blocks_driver: bool  # with `hang`: every other call in the process waits too
    crash: bool
    exit: bool  # the library ends the process, which leaves no traceback
    missing: bool  # the library lacks the symbol


class Script(TypedDict, total=False):
    """The JSON file of `--sim.script`. It is read again whenever it changes."""

    changes: list[Change]
    order: list[int]  # which of the machine's GPUs the driver lists, and in what order
    machine: Machine  # keys that replace those of the machine
    journal: str  # a file that gets a line per call: `<function> <gpu or ->`, and `overlap -` if GPM calls overlap
