/* The stub with faults of real drivers that only C can act out. Each strikes one GPU, and spares the others. */

#define nvmlDeviceGetHandleByIndex_v2 sound_handle
#define nvmlDeviceGetComputeRunningProcesses_v3 sound_processes
#define nvmlDeviceGetProcessUtilization sound_samples
#define nvmlDeviceGetFieldValues sound_fields
#include "nvml_stub.c"
#undef nvmlDeviceGetFieldValues
#undef nvmlDeviceGetHandleByIndex_v2
#undef nvmlDeviceGetComputeRunningProcesses_v3
#undef nvmlDeviceGetProcessUtilization

enum { WIDE_RECORDS, FOREIGN_PIDS, NULL_HANDLE, SOUND, BAD_FIELDS, UNKNOWN_FIELD, BAD_MIX, DOUBLES, UNTOUCHED, NO_FIELDS };

/* The same symbol, but each record has one more member. */
nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t gpu, u32 *count, nvmlProcessInfo_t *out) {
    nvmlReturn_t code = sound_processes(gpu, count, out);
    struct wide { nvmlProcessInfo_t process; u64 protected_memory; } *wide = (void *)out;
    if (code == NVML_SUCCESS && gpu->index == WIDE_RECORDS)
        for (u32 entry = *count; entry--;) {
            struct wide record = {out[entry], 0};
            memcpy(wide + entry, &record, sizeof record);
        }
    return code;
}

/* The samples have the pids of another namespace than the list. */
nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t gpu, nvmlProcessUtilizationSample_t *out, u32 *count, u64 since) {
    nvmlReturn_t code = sound_samples(gpu, out, count, since);
    if (code == NVML_SUCCESS && gpu->index == FOREIGN_PIDS)
        for (u32 entry = 0; entry < *count; entry++) out[entry].pid = 324 + entry;
    return code;
}

/* Any call with this handle is a segmentation fault. */
nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(u32 index, nvmlDevice_t *out) {
    nvmlReturn_t code = sound_handle(index, out);
    if (index == NULL_HANDLE) *out = NULL;
    return code;
}

static int asks_for(u32 id, int count, const nvmlFieldValue_t *fields) {
    while (count--)
        if (fields[count].fieldId == id) return 1;
    return 0;
}

/* The whole call fails because of what it is asked for, or it succeeds and its answers are not what they seem. */
nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t gpu, int count, nvmlFieldValue_t *fields) {
#define ASKS_FOR(name) asks_for(NVML_FI_DEV_##name, count, fields)
    if (gpu->index == BAD_FIELDS && (ASKS_FOR(ECC_DBE_VOL_TOTAL) || ASKS_FOR(NVLINK_LINK_COUNT) || ASKS_FOR(NVLINK_GET_STATE)))
        return answer(NVML_ERROR_UNKNOWN);
    if (gpu->index == UNKNOWN_FIELD && ASKS_FOR(MEMORY_TEMP)) return answer(NVML_ERROR_INVALID_ARGUMENT);
    if (gpu->index == BAD_MIX && ASKS_FOR(ECC_SBE_VOL_TOTAL) && ASKS_FOR(NVLINK_LINK_COUNT)) return answer(NVML_ERROR_UNKNOWN);
    if (gpu->index == NO_FIELDS) return answer(NVML_ERROR_INVALID_ARGUMENT);
    nvmlReturn_t code = sound_fields(gpu, count, fields);
    for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
        u32 id = field->fieldId;
        if (gpu->index == DOUBLES && field->valueType != NVML_VALUE_TYPE_SIGNED_INT) field->valueType = NVML_VALUE_TYPE_DOUBLE;
        if (gpu->index == UNTOUCHED && (id == NVML_FI_DEV_ECC_SBE_AGG_TOTAL || id == NVML_FI_DEV_PCIE_COUNT_CORRECTABLE_ERRORS))
            *field = (nvmlFieldValue_t){.fieldId = id, .scopeId = field->scopeId};
    }
    return code;
}
