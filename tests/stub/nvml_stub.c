/* A stand-in for libnvidia-ml.so.1: healthy GPUs that support every reading. It is compiled against NVIDIA's nvml.h,
 * so the compiler checks each signature and layout. tests/support/stub.py builds it and explains its variables. */

#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <fcntl.h>
#include <nvml.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define MIB (1024ULL * 1024)

enum { MAX_GPUS = 256, MIG_SLOTS = 7, MAX_PIDS = 16384, LINKS = 18, FANS = 2, FIRST_UNUSED_PID = 4100000 };
enum { POLL_MICROSECONDS = 20000, SLOW_OPEN_MICROSECONDS = 30000000, MAX_CALL_TIMES = 256 };

typedef unsigned int u32;
typedef unsigned long long u64;

struct nvmlDevice_st {
    u32 index;
    u32 instance; /* 0 for a whole GPU */
};

static struct nvmlDevice_st devices[MAX_GPUS][1 + MIG_SLOTS];
static u32 gpu_count, mig_count, pid_count, pids[MAX_PIDS], latency_microseconds, serial, moving, basic, idle;
static const char *stall_file, *slow_file, *hang_file;
static u64 loaded_at;
static struct { u64 calls, nanoseconds; } *counters;
static struct { char name[80]; double microseconds; } call_times[MAX_CALL_TIMES];
static u32 call_time_count;
static pthread_mutex_t driver_lock = PTHREAD_MUTEX_INITIALIZER;

static u64 now_microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000000ULL + now.tv_nsec / 1000;
}

static u32 seconds_since_boot(void) {
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return now.tv_sec;
}

static u32 setting(const char *name, u32 fallback, u32 most) {
    const char *text = getenv(name);
    unsigned long value = text && *text ? strtoul(text, NULL, 10) : fallback;
    return value < most ? value : most;
}

__attribute__((constructor)) static void configure(void) {
    gpu_count = setting("NVML_STUB_GPUS", 2, MAX_GPUS);
    mig_count = setting("NVML_STUB_MIG_INSTANCES", 0, MIG_SLOTS);
    latency_microseconds = setting("NVML_STUB_LATENCY_MICROSECONDS", 0, UINT32_MAX);
    serial = setting("NVML_STUB_SERIAL", 0, 1);
    moving = setting("NVML_STUB_MOVING", 0, 1);
    stall_file = getenv("NVML_STUB_STALL_FILE");
    slow_file = getenv("NVML_STUB_SLOW_FILE");
    hang_file = getenv("NVML_STUB_HANG_FILE");
    basic = setting("NVML_STUB_BASIC", 0, 1);
    idle = setting("NVML_STUB_IDLE", 0, 1);
    loaded_at = now_microseconds();
    for (u32 index = 0; index < gpu_count; index++)
        for (u32 instance = 0; instance <= MIG_SLOTS; instance++)
            devices[index][instance] = (struct nvmlDevice_st){index, instance};

    for (u32 wanted = setting("NVML_STUB_PROCESSES", 0, MAX_PIDS); pid_count < wanted; pid_count++)
        pids[pid_count] = FIRST_UNUSED_PID + pid_count;
    for (char *text = getenv("NVML_STUB_PIDS"); text && *text && pid_count < MAX_PIDS; text += *text != 0)
        pids[pid_count++] = strtoul(text, &text, 10);

    int length;
    for (char *text = getenv("NVML_STUB_CALL_MICROSECONDS"); text && call_time_count < MAX_CALL_TIMES; text += length) {
        if (sscanf(text, " %79[^=]=%lf%n", call_times[call_time_count].name, &call_times[call_time_count].microseconds, &length) != 2) break;
        call_time_count++;
    }

    const char *path = getenv("NVML_STUB_COUNTER_FILE");
    int file = path && *path ? open(path, O_RDWR | O_CREAT, 0666) : -1;
    if (file >= 0) {
        if (ftruncate(file, sizeof *counters) == 0) {
            void *shared = mmap(NULL, sizeof *counters, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
            counters = shared == MAP_FAILED ? NULL : shared;
        }
        close(file);
    }
}

static void sleep_microseconds(u64 length) {
    nanosleep(&(struct timespec){length / 1000000, length % 1000000 * 1000}, NULL);
}

/* Whether there is a path, and a file at it. */
static int is_flagged(const char *path) { return path && *path && access(path, F_OK) == 0; }

static double listed_microseconds(const char *name, double otherwise) {
    for (u32 each = 0; each < call_time_count; each++)
        if (strcmp(call_times[each].name, name) == 0) return call_times[each].microseconds;
    return otherwise;
}

static void spend(double microseconds) {
    if (!microseconds || (slow_file && *slow_file && !is_flagged(slow_file))) return;
    if (counters) __atomic_fetch_add(&counters->nanoseconds, (u64)(microseconds * 1000), __ATOMIC_RELAXED);
    if (serial) pthread_mutex_lock(&driver_lock);
    sleep_microseconds(microseconds);
    if (serial) pthread_mutex_unlock(&driver_lock);
}

/* The cost of one trip to the driver. */
static nvmlReturn_t answer_of(const char *function, nvmlReturn_t code) {
    if (counters) __atomic_fetch_add(&counters->calls, 1, __ATOMIC_RELAXED);
    while (is_flagged(stall_file)) sleep_microseconds(POLL_MICROSECONDS);
    spend(listed_microseconds(function, listed_microseconds("*", latency_microseconds)));
    return code;
}
#define answer(code) answer_of(__func__, code)

/* The process that locks the file first is the first to open the driver. The lock ends with that process. */
static nvmlReturn_t open_driver(void) {
    const char *path = getenv("NVML_STUB_OPEN_FILE"), *second = getenv("NVML_STUB_SECOND_OPEN");
    sleep_microseconds(setting("NVML_STUB_OPEN_MICROSECONDS", 0, UINT32_MAX));
    int file = path && *path && second ? open(path, O_RDWR | O_CREAT, 0666) : -1;
    if (file >= 0 && flock(file, LOCK_EX | LOCK_NB) != 0) {
        if (strcmp(second, "fails") == 0) return answer(NVML_ERROR_LIB_RM_VERSION_MISMATCH);
        if (strcmp(second, "hangs") == 0) flock(file, LOCK_EX);
        if (strcmp(second, "slow") == 0) sleep_microseconds(SLOW_OPEN_MICROSECONDS);
    }
    return answer(NVML_SUCCESS);
}

/* 0, or a number below `span` that differs on every call. */
static u32 noise(u32 span) {
    return moving ? (now_microseconds() * 0x9E3779B97F4A7C15ULL >> 40) % span : 0;
}

/* 0, or a counter's growth since the library was loaded. */
static u64 growth(u64 per_millisecond) {
    return moving ? (now_microseconds() - loaded_at) * per_millisecond / 1000 : 0;
}

/* A basic GPU, like an older one for desktops, lacks the functions that have one of these in their names. */
static int is_supported(const char *function) {
    static const char *const lacking[] = {"Ecc", "Remapped", "Retired", "Repair", "Unrepairable", "NvLink", "Fabric", "Gpm",
        "Mig", "Jpg", "Ofa", "Margin", "Energy", "Grid", "FieldValues", "Samples", "BAR1", "Reasons", "Replay", "MaxClock"};
    for (size_t each = 0; basic && each < sizeof lacking / sizeof *lacking; each++)
        if (strstr(function, lacking[each])) return 0;
    return 1;
}

#define DONE answer(is_supported(__func__) ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED)
#define GET(name, type, value) \
    nvmlReturn_t nvmlDeviceGet##name(nvmlDevice_t gpu, type *out) { *out = (value); return DONE; }
#define GET_BY(name, which_type, type, value) \
    nvmlReturn_t nvmlDeviceGet##name(nvmlDevice_t gpu, which_type which, type *out) { *out = (value); return DONE; }
#define GET_PAIR(name, type, first, second) \
    nvmlReturn_t nvmlDeviceGet##name(nvmlDevice_t gpu, type *a, type *b) { *a = (first); *b = (second); return DONE; }
#define GET_TEXT(name, ...) \
    nvmlReturn_t nvmlDeviceGet##name(nvmlDevice_t gpu, char *out, u32 size) { snprintf(out, size, __VA_ARGS__); return DONE; }

/* The driver */

nvmlReturn_t nvmlInitWithFlags(u32 flags) { return open_driver(); }
nvmlReturn_t nvmlInit_v2(void) { return open_driver(); }
nvmlReturn_t nvmlShutdown(void) { return DONE; }
const char *nvmlErrorString(nvmlReturn_t code) { return "an error of the stub"; }
nvmlReturn_t nvmlSystemGetDriverVersion(char *out, u32 size) { snprintf(out, size, "590.48.01"); return DONE; }
nvmlReturn_t nvmlSystemGetCudaDriverVersion(int *out) { *out = 13010; return DONE; }
nvmlReturn_t nvmlDeviceGetCount_v2(u32 *out) { *out = gpu_count; return DONE; }

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(u32 index, nvmlDevice_t *out) {
    if (index >= gpu_count) return answer(NVML_ERROR_INVALID_ARGUMENT);
    while (index == 0 && is_flagged(hang_file)) sleep_microseconds(POLL_MICROSECONDS);
    *out = devices[index];
    return DONE;
}

/* Identity and modes */

GET(Index, u32, gpu->index)
GET(MinorNumber, u32, gpu->index)
GET_TEXT(UUID, "%s-%08x-%04x-4000-8000-00000000c0de", gpu->instance ? "MIG" : "GPU", gpu->index, gpu->instance)
GET_TEXT(Name, "NVIDIA Stub 80GB HBM3%s", gpu->instance ? " MIG 1g.10gb" : "")
GET_TEXT(Serial, "1650000000%03u", gpu->index)
GET_TEXT(VbiosVersion, "96.00.74.00.01")
GET(Architecture, nvmlDeviceArchitecture_t, NVML_DEVICE_ARCH_HOPPER)
GET_PAIR(CudaComputeCapability, int, 9, 0)
GET(VirtualizationMode, nvmlGpuVirtualizationMode_t, NVML_GPU_VIRTUALIZATION_MODE_NONE)
GET(GpuUptime_v1, nvmlGpuUptime_v1_t, ((nvmlGpuUptime_v1_t){seconds_since_boot()}))
GET(ComputeMode, nvmlComputeMode_t, NVML_COMPUTEMODE_DEFAULT)
GET(PersistenceMode, nvmlEnableState_t, NVML_FEATURE_ENABLED)
GET(DisplayMode, nvmlEnableState_t, NVML_FEATURE_DISABLED)
GET(DisplayActive, nvmlEnableState_t, NVML_FEATURE_DISABLED)
GET_PAIR(EccMode, nvmlEnableState_t, NVML_FEATURE_ENABLED, NVML_FEATURE_ENABLED)
GET_PAIR(MigMode, u32, mig_count > 0, mig_count > 0)
GET(GridLicensableFeatures_v4, nvmlGridLicensableFeatures_t,
    ((nvmlGridLicensableFeatures_t){1, 1, {{.featureState = 1, .featureEnabled = 1}}}))

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t gpu, nvmlPciInfo_t *out) {
    *out = (nvmlPciInfo_t){.domain = 1, .bus = gpu->index, .pciDeviceId = 0x233010DE, .pciSubSystemId = 0x16C110DE};
    snprintf(out->busId, sizeof out->busId, NVML_DEVICE_PCI_BUS_ID_FMT, NVML_DEVICE_PCI_BUS_ID_FMT_ARGS(out));
    return DONE;
}

/* Memory */

/* What the first process of a GPU has allocated beyond the others. It changes each second. */
static u64 extra_mib(void) { return moving ? now_microseconds() / 1000000 * 37 % 512 : 0; }

static nvmlMemory_v2_t memory_of(nvmlDevice_t gpu) {
    u64 total = (gpu->instance ? 10240 : 81920) * MIB, reserved = gpu->instance ? 0 : 512 * MIB;
    u64 used = (idle ? 1 : 1024 + gpu->index + gpu->instance + extra_mib()) * MIB;
    return (nvmlMemory_v2_t){nvmlMemory_v2, total, reserved, total - reserved - used, used};
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t gpu, nvmlMemory_v2_t *out) {
    if (out->version != nvmlMemory_v2) return answer(NVML_ERROR_ARGUMENT_VERSION_MISMATCH);
    *out = memory_of(gpu);
    return DONE;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t gpu, nvmlMemory_t *out) {
    nvmlMemory_v2_t memory = memory_of(gpu);
    *out = (nvmlMemory_t){.total = memory.total, .free = memory.free, .used = memory.used + memory.reserved};
    return DONE;
}

GET(BAR1MemoryInfo, nvmlBAR1Memory_t, ((nvmlBAR1Memory_t){131072 * MIB, 131068 * MIB, 4 * MIB}))
GET(RetiredPagesPendingStatus, nvmlEnableState_t, NVML_FEATURE_DISABLED)

static u64 ecc_errors(nvmlMemoryErrorType_t type, nvmlEccCounterType_t span) {
    return type == NVML_MEMORY_ERROR_TYPE_UNCORRECTED ? 0 : span == NVML_VOLATILE_ECC ? 3 : 17;
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t gpu, nvmlMemoryErrorType_t type, nvmlEccCounterType_t span, u64 *out) {
    *out = ecc_errors(type, span);
    return DONE;
}

nvmlReturn_t nvmlDeviceGetMemoryErrorCounter(nvmlDevice_t gpu, nvmlMemoryErrorType_t type, nvmlEccCounterType_t span,
                                             nvmlMemoryLocation_t location, u64 *out) {
    *out = type == NVML_MEMORY_ERROR_TYPE_CORRECTED && location == NVML_MEMORY_LOCATION_DEVICE_MEMORY ? 3 : 0;
    return DONE;
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t gpu, u32 *correctable, u32 *uncorrectable, u32 *pending, u32 *failed) {
    *correctable = 2;
    *uncorrectable = *pending = *failed = 0;
    return DONE;
}

/* Utilization, power, heat and clocks */

static u32 power_milliwatts(nvmlDevice_t gpu) { return 300000 + gpu->index * 1000 + noise(50000); }
static u32 temperature(nvmlDevice_t gpu) { return 50 + gpu->index % 8 + noise(3); }

GET(UtilizationRates, nvmlUtilization_t,
    (idle ? (nvmlUtilization_t){0, 0} : (nvmlUtilization_t){60 + gpu->index % 8 + noise(30), 35 + noise(20)}))
GET_PAIR(EncoderUtilization, u32, 11, 200000)
GET_PAIR(DecoderUtilization, u32, 12, 200000)
GET_PAIR(JpgUtilization, u32, 13, 200000)
GET_PAIR(OfaUtilization, u32, 14, 200000)
GET(PowerUsage, u32, power_milliwatts(gpu))
GET(EnforcedPowerLimit, u32, 650000)
GET(PowerManagementLimit, u32, 660000)
GET(PowerManagementDefaultLimit, u32, 690000)
GET_PAIR(PowerManagementLimitConstraints, u32, 200000, 700000)
GET(TotalEnergyConsumption, u64, 5000000000ULL + growth(325))
GET(PerformanceState, nvmlPstates_t, NVML_PSTATE_0)
GET_BY(Temperature, nvmlTemperatureSensors_t, u32, temperature(gpu))
GET(TemperatureV, nvmlTemperature_t, ((nvmlTemperature_t){out->version, out->sensorType, temperature(gpu)}))
GET(MarginTemperature, nvmlMarginTemperature_t, ((nvmlMarginTemperature_t){out->version, 87 - temperature(gpu)}))
GET_BY(TemperatureThreshold, nvmlTemperatureThresholds_t, u32,
       which == NVML_TEMPERATURE_THRESHOLD_SHUTDOWN   ? 92
       : which == NVML_TEMPERATURE_THRESHOLD_SLOWDOWN ? 89
       : which == NVML_TEMPERATURE_THRESHOLD_MEM_MAX  ? 95
                                                      : 87)
GET(NumFans, u32, FANS)
GET(FanSpeed, u32, 40 + noise(3))
GET_BY(FanSpeed_v2, u32, u32, 40 + which + noise(3))

static const u32 megahertz[NVML_CLOCK_COUNT] = {
    [NVML_CLOCK_GRAPHICS] = 1755, [NVML_CLOCK_SM] = 1740, [NVML_CLOCK_MEM] = 2394, [NVML_CLOCK_VIDEO] = 1530};

GET_BY(ClockInfo, nvmlClockType_t, u32, megahertz[which % NVML_CLOCK_COUNT] + 15 * noise(4))
GET_BY(MaxClockInfo, nvmlClockType_t, u32, megahertz[which % NVML_CLOCK_COUNT] + 225)
GET(CurrentClocksEventReasons, u64, 0)
GET(SupportedClocksEventReasons, u64, 0x7FF)

nvmlReturn_t nvmlDeviceGetEncoderStats(nvmlDevice_t gpu, u32 *sessions, u32 *frames_per_second, u32 *latency) {
    *sessions = 1, *frames_per_second = 30, *latency = 900;
    return DONE;
}

/* However soon it is asked again, it has as many new samples as a scrape every 15 s is taken to find. */
nvmlReturn_t nvmlDeviceGetSamples(nvmlDevice_t gpu, nvmlSamplingType_t kind, u64 since, nvmlValueType_t *type,
                                  u32 *count, nvmlSample_t *out) {
    int is_power = kind == NVML_TOTAL_POWER_SAMPLES;
    u32 available = is_power ? 120 : 90;
    if (!out || *count > available) *count = available;
    *type = NVML_VALUE_TYPE_UNSIGNED_INT;
    u64 now = now_microseconds(), oldest = now - 15000000;
    if (since > oldest && since < now) oldest = since;
    for (u32 entry = 0, shift = noise(30); out && entry < *count; entry++) {
        u32 level = (entry * 7 + shift) % 30;
        out[entry].timeStamp = oldest + (now - oldest) * (entry + 1) / *count;
        out[entry].sampleValue.uiVal = is_power ? 390000 + level * 1000 : 70 + level;
    }
    return DONE;
}

/* PCIe, NVLink and fields */

GET(CurrPcieLinkGeneration, u32, 4)
GET(MaxPcieLinkGeneration, u32, 5)
GET(CurrPcieLinkWidth, u32, 16)
GET(MaxPcieLinkWidth, u32, 16)
GET(PcieReplayCounter, u32, 6)
/* A driver sleeps for 20 ms here. The stub does not, which favours the peers that call it. */
GET_BY(PcieThroughput, nvmlPcieUtilCounter_t, u32, (which == NVML_PCIE_UTIL_TX_BYTES ? 2000 : 3000) + noise(1000))

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t gpu, u32 link, nvmlEnableState_t *out) {
    *out = NVML_FEATURE_ENABLED;
    return link < LINKS ? DONE : answer(NVML_ERROR_INVALID_ARGUMENT);
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t gpu, nvmlGpuFabricInfoV_t *out) {
    out->state = NVML_GPU_FABRIC_STATE_COMPLETED;
    out->status = NVML_SUCCESS;
    out->healthMask = NVML_GPU_FABRIC_HEALTH_MASK_DEGRADED_BW_FALSE;
    if (out->version == nvmlGpuFabricInfo_v3) out->healthSummary = NVML_GPU_FABRIC_HEALTH_SUMMARY_HEALTHY;
    return DONE;
}

GET(SramEccErrorStatus, nvmlEccSramErrorStatus_t, ((nvmlEccSramErrorStatus_t){.version = out->version}))
GET(RepairStatus, nvmlRepairStatus_t, ((nvmlRepairStatus_t){.version = out->version}))
GET(UnrepairableMemoryFlag_v1, nvmlUnrepairableMemoryStatus_v1_t, ((nvmlUnrepairableMemoryStatus_v1_t){0}))

static nvmlReturn_t read_field(nvmlDevice_t gpu, nvmlFieldValue_t *field) {
#define FIELD(name, type, member, number) \
    case NVML_FI_DEV_##name: field->valueType = NVML_VALUE_TYPE_##type; field->value.member = (number); return NVML_SUCCESS;
#define SIGNED(name, number) FIELD(name, SIGNED_INT, siVal, number)
#define SMALL(name, number) FIELD(name, UNSIGNED_INT, uiVal, number)
#define LARGE(name, number) FIELD(name, UNSIGNED_LONG_LONG, ullVal, number)
    u64 links = field->scopeId == UINT32_MAX ? LINKS : 1;
    if (links == 1 && field->scopeId >= LINKS) return NVML_ERROR_INVALID_ARGUMENT;
    switch (field->fieldId) {
        SMALL(POWER_AVERAGE, power_milliwatts(gpu))
        SMALL(POWER_INSTANT, power_milliwatts(gpu) + 2500)
        SMALL(MEMORY_TEMP, temperature(gpu) + 8)
        SIGNED(TEMPERATURE_SHUTDOWN_TLIMIT, -8)
        SIGNED(TEMPERATURE_SLOWDOWN_TLIMIT, -2)
        SIGNED(TEMPERATURE_MEM_MAX_TLIMIT, 1)
        SIGNED(TEMPERATURE_GPU_MAX_TLIMIT, 0)
        LARGE(PERF_POLICY_LOW_UTILIZATION, 90000000000)
        LARGE(PERF_POLICY_POWER, 1500000000 + growth(40000))
        LARGE(PERF_POLICY_SYNC_BOOST, 0)
        LARGE(PERF_POLICY_BOARD_LIMIT, 0)
        LARGE(PERF_POLICY_RELIABILITY, 0)
        LARGE(PERF_POLICY_THERMAL, 0)
        LARGE(CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN, 250000000)
        LARGE(CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN, 0)
        LARGE(CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN, 0)
        SMALL(ECC_CURRENT, 1)
        SMALL(ECC_PENDING, 1)
        LARGE(ECC_SBE_VOL_TOTAL, ecc_errors(NVML_MEMORY_ERROR_TYPE_CORRECTED, NVML_VOLATILE_ECC))
        LARGE(ECC_SBE_AGG_TOTAL, ecc_errors(NVML_MEMORY_ERROR_TYPE_CORRECTED, NVML_AGGREGATE_ECC))
        LARGE(ECC_DBE_VOL_TOTAL, ecc_errors(NVML_MEMORY_ERROR_TYPE_UNCORRECTED, NVML_VOLATILE_ECC))
        LARGE(ECC_DBE_AGG_TOTAL, ecc_errors(NVML_MEMORY_ERROR_TYPE_UNCORRECTED, NVML_AGGREGATE_ECC))
        SMALL(REMAPPED_COR, 2)
        SMALL(REMAPPED_UNC, 0)
        SMALL(REMAPPED_PENDING, 0)
        SMALL(REMAPPED_FAILURE, 0)
        SMALL(RETIRED_PENDING, 0)
        LARGE(TOTAL_ENERGY_CONSUMPTION, 5000000000ULL + growth(325))
        SMALL(POWER_CURRENT_LIMIT, 650000)
        SMALL(PCIE_REPLAY_COUNTER, 6)
        SMALL(RETIRED_SBE, 1)
        SMALL(RETIRED_DBE, 0)
        SMALL(GET_GPU_RECOVERY_ACTION, NVML_GPU_RECOVERY_ACTION_NONE)
        SMALL(PCIE_COUNT_CORRECTABLE_ERRORS, 3)
        SMALL(PCIE_COUNT_NON_FATAL_ERROR, 1)
        SMALL(PCIE_COUNT_FATAL_ERROR, 0)
        SMALL(NVLINK_LINK_COUNT, LINKS)
        SMALL(NVLINK_GET_STATE, NVML_NVLINK_STATE_ACTIVE)
        LARGE(NVLINK_THROUGHPUT_DATA_TX, links * (1000 + growth(5000)))
        LARGE(NVLINK_THROUGHPUT_DATA_RX, links * (2000 + growth(5100)))
        LARGE(NVLINK_ERROR_DL_REPLAY, 1)
        LARGE(NVLINK_ERROR_DL_RECOVERY, 0)
        LARGE(NVLINK_ERROR_DL_CRC, 2)
        LARGE(NVLINK_COUNT_RCV_ERRORS, 0)
        LARGE(NVLINK_COUNT_LINK_RECOVERY_EVENTS, 0)
    }
    return NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t gpu, int count, nvmlFieldValue_t *fields) {
    u64 now = now_microseconds();
    int has_energy = 0, has_throttle_time = 0;
    for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
        has_energy |= field->fieldId == NVML_FI_DEV_TOTAL_ENERGY_CONSUMPTION;
        has_throttle_time |= field->fieldId >= NVML_FI_DEV_PERF_POLICY_POWER && field->fieldId <= NVML_FI_DEV_PERF_POLICY_TOTAL_BASE_CLOCKS;
        field->nvmlReturn = read_field(gpu, field);
        field->timestamp = now;
        field->latencyUsec = latency_microseconds;
    }
    spend(has_energy * listed_microseconds("energy_field", 0) + has_throttle_time * listed_microseconds("throttle_fields", 0));
    return DONE;
}

/* MIG */

GET(MaxMigDeviceCount, u32, MIG_SLOTS)
GET(GpuInstanceId, u32, gpu->instance)
GET(ComputeInstanceId, u32, 0)
GET(DeviceHandleFromMigDeviceHandle, nvmlDevice_t, devices[gpu->index])
GET(Attributes_v2, nvmlDeviceAttributes_t,
    ((nvmlDeviceAttributes_t){.gpuInstanceSliceCount = 1, .computeInstanceSliceCount = 1, .memorySizeMB = 10240}))

nvmlReturn_t nvmlDeviceIsMigDeviceHandle(nvmlDevice_t gpu, u32 *out) { *out = gpu->instance > 0; return DONE; }

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t gpu, u32 slot, nvmlDevice_t *out) {
    if (slot >= mig_count) return answer(NVML_ERROR_NOT_FOUND);
    *out = &devices[gpu->index][1 + slot];
    return DONE;
}

/* GPM */

nvmlReturn_t nvmlGpmQueryDeviceSupport(nvmlDevice_t gpu, nvmlGpmSupport_t *out) { out->isSupportedDevice = 1; return DONE; }
nvmlReturn_t nvmlGpmSampleAlloc(nvmlGpmSample_t *out) { *out = malloc(1); return DONE; }
nvmlReturn_t nvmlGpmSampleFree(nvmlGpmSample_t sample) { free(sample); return DONE; }
nvmlReturn_t nvmlGpmSampleGet(nvmlDevice_t gpu, nvmlGpmSample_t sample) { return DONE; }
nvmlReturn_t nvmlGpmMigSampleGet(nvmlDevice_t gpu, u32 instance, nvmlGpmSample_t sample) { return DONE; }

nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t *request) {
    if (request->version != NVML_GPM_METRICS_GET_VERSION) return answer(NVML_ERROR_ARGUMENT_VERSION_MISMATCH);
    for (nvmlGpmMetric_t *metric = request->metrics; metric < request->metrics + request->numMetrics; metric++) {
        metric->value = 50 + noise(4000) / 100.0;
        metric->nvmlReturn = NVML_SUCCESS;
    }
    return DONE;
}

/* Processes: dealt in turn to the GPUs, and on each GPU to its MIG instances */

static u32 instance_of(u32 entry) { return mig_count ? 1 + entry / gpu_count % mig_count : UINT32_MAX; }

#define EACH_PROCESS(entry) \
    for (u32 entry = gpu->index; entry < pid_count; entry += gpu_count) \
        if (!gpu->instance || gpu->instance == instance_of(entry))

/* Sets `*count` to the number of processes, and says whether that many fit. */
static int processes_fit(nvmlDevice_t gpu, u32 *count, const void *out) {
    u32 room = out ? *count : 0;
    *count = 0;
    EACH_PROCESS(entry) ++*count;
    return *count <= room;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t gpu, u32 *count, nvmlProcessInfo_t *out) {
    if (!processes_fit(gpu, count, out)) return answer(NVML_ERROR_INSUFFICIENT_SIZE);
    EACH_PROCESS(entry)
        *out++ = (nvmlProcessInfo_t){pids[entry], (16 + (entry == gpu->index ? extra_mib() : 0)) * MIB,
                                     instance_of(entry), mig_count ? 0 : UINT32_MAX};
    return DONE;
}

nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses_v3(nvmlDevice_t gpu, u32 *count, nvmlProcessInfo_t *out) { *count = 0; return DONE; }
nvmlReturn_t nvmlDeviceGetMPSComputeRunningProcesses_v3(nvmlDevice_t gpu, u32 *count, nvmlProcessInfo_t *out) { *count = 0; return DONE; }

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t gpu, nvmlProcessUtilizationSample_t *out, u32 *count, u64 since) {
    if (!processes_fit(gpu, count, out)) return answer(NVML_ERROR_INSUFFICIENT_SIZE);
    u64 now = now_microseconds();
    EACH_PROCESS(entry) *out++ = (nvmlProcessUtilizationSample_t){.pid = pids[entry], .timeStamp = now, .smUtil = 1};
    return answer(*count ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND);
}

/* Events: none ever comes. A wait is no reading, so it is not counted. */

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *out) { *out = malloc(1); return DONE; }
nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t events) { free(events); return DONE; }
nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t gpu, u64 kinds, nvmlEventSet_t events) { return DONE; }

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t events, nvmlEventData_t *out, u32 timeout_milliseconds) {
    sleep_microseconds(timeout_milliseconds * 1000ULL);
    return NVML_ERROR_TIMEOUT;
}
