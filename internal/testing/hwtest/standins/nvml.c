// A stand-in for libnvidia-ml.so.1, compiled against go-nvml's copy of NVIDIA's header. With OLD it has only the
// functions that the backend cannot do without.
#define STATE "INLAY_STANDIN_NVIDIA"
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include "standin.h"
#include <nvml.h>

// A handle is a card and, for a MIG instance, its slot plus one.
static char handles[64][8];
#define HANDLE(card, slot) ((nvmlDevice_t){(void *)&handles[card][(slot) + 1]})
#define CARD(d) ((int)((char *)(d).handle - handles[0]) / 8)
#define SLOT(d) ((int)((char *)(d).handle - handles[0]) % 8 - 1)

// The file "mig" has a character for each slot: the instance's slices, or a dot.
static int slices(int card, int slot) {
  char slots[8] = {0};
  text(card, "mig", slots, sizeof slots, "");
  return slots[slot] > '0' ? slots[slot] - '0' : 0;
}

static int eighths(nvmlDevice_t d) { int n = slices(CARD(d), SLOT(d)); return n == 3 || n == 7 ? n + 1 : n; }

static nvmlReturn_t pci(int card, nvmlPciInfo_t *info) {
  *info = (nvmlPciInfo_t){.domain = number(card, "domain", 0), .bus = number(card, "bus", 0xff), .pciDeviceId = 0x233010de};
  snprintf(info->busId, sizeof info->busId, "%08X:%02X:00.0", info->domain, info->bus);
  return 0;
}

static unsigned long long registered[64];

nvmlReturn_t nvmlInit_v2(void) { begin(); memset(registered, 0, sizeof registered); ENTER(LIBRARY); return 0; }
nvmlReturn_t nvmlShutdown(void) { return 0; }
const char *nvmlErrorString(nvmlReturn_t status) { return status == 9 ? "Driver Not Loaded" : "Some Error"; }
nvmlReturn_t nvmlSystemGetDriverVersion(char *out, unsigned size) { snprintf(out, size, "580.1"); return 0; }
nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *n) { *n = number(LIBRARY, "cards", 0); return 0; }
nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned i, nvmlDevice_t *d) { ENTER(i); *d = HANDLE(i, -1); return 0; }
nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t d, unsigned *minor) { ENTER(CARD(d)); *minor = 7 - CARD(d); return 0; }
nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t d, nvmlPciInfo_t *info) { ENTER(CARD(d)); return pci(CARD(d), info); }

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t d, char *out, unsigned size) {
  ENTER(CARD(d));
  snprintf(out, size, SLOT(d) < 0 ? "GPU-%d" : "MIG-%d-%d", CARD(d), SLOT(d));
  return 0;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t d, char *out, unsigned size) {
  ENTER(CARD(d));
  text(CARD(d), SLOT(d) < 0 ? "name" : "mig_name", out, size, "NVIDIA H100 80GB HBM3");
  return 0;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t d, nvmlMemory_t *memory) {
  ENTER(CARD(d));
  *memory = (nvmlMemory_t){.total = 81559ull << 20, .used = number(CARD(d), "used", 0) + (480 << 20)};
  return 0;
}

#ifndef OLD
nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t d, nvmlMemory_v2_t *memory) {
  ENTER(CARD(d));
  memory->total = 81559ull << 20, memory->reserved = 480 << 20, memory->used = SLOT(d) > 0 ? 0 : number(CARD(d), "used", 0);
  return memory->version == nvmlMemory_v2 ? 0 : 25;
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t d, int *major, int *minor) {
  int sm = number(CARD(d), "sm", 90);
  *major = sm / 10, *minor = sm % 10;
  return 0;
}

nvmlReturn_t nvmlDeviceGetNumGpuCores(nvmlDevice_t d, unsigned *cores) { ENTER(CARD(d)); *cores = number(CARD(d), "cores", 16896); return 0; }
nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t d, nvmlUtilization_t *u) { ENTER(CARD(d)); *u = (nvmlUtilization_t){number(CARD(d), "busy", 0), 3}; return 0; }
nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t d, nvmlTemperatureSensors_t s, unsigned *t) { ENTER(CARD(d)); *t = number(CARD(d), "celsius", 35); return s ? 2 : 0; }
nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t d, unsigned *milli) { ENTER(CARD(d)); *milli = 1000 * number(CARD(d), "watts", 50); return 0; }

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t d, nvmlMemoryErrorType_t type, nvmlEccCounterType_t counter, unsigned long long *n) {
  ENTER(CARD(d));
  *n = type == NVML_MEMORY_ERROR_TYPE_UNCORRECTED && counter == NVML_VOLATILE_ECC ? number(CARD(d), "uncorrected", 0) : 5;
  return 0;
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t d, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed) {
  ENTER(CARD(d));
  *corrected = *uncorrected = 1, *pending = 0, *failed = number(CARD(d), "remap_failed", 0);
  return 0;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t d, unsigned *n, nvmlProcessInfo_t *list) {
  ENTER(CARD(d));
  process running[MAX_PROCESSES];
  unsigned capacity = *n;
  *n = SLOT(d) > 0 ? 0 : processes(CARD(d), running);
  if (*n > capacity) return 7;
  for (unsigned i = 0; i < *n; i++) list[i] = (nvmlProcessInfo_t){.pid = running[i].pid, .usedGpuMemory = running[i].bytes};
  return 0;
}

// Process 100 has a newer sample and an older one.
nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t d, nvmlProcessUtilizationSample_t *list, unsigned *n, unsigned long long since) {
  ENTER(CARD(d));
  *n = 2;
  if (!list) return 7;
  list[0] = (nvmlProcessUtilizationSample_t){.pid = 100, .timeStamp = since + 2, .smUtil = number(CARD(d), "busy", 0)};
  list[1] = (nvmlProcessUtilizationSample_t){.pid = 100, .timeStamp = since + 1, .smUtil = 1};
  return 0;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t d, unsigned *current, unsigned *pending) {
  ENTER(CARD(d));
  *current = !access(locate(CARD(d), "mig", "").text, F_OK), *pending = 1;
  return 0;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t d, unsigned *n) { ENTER(CARD(d)); *n = 7; return 0; }
nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t d, unsigned i, nvmlDevice_t *out) { *out = HANDLE(CARD(d), i); return slices(CARD(d), i) ? 0 : 6; }
nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t d, unsigned *id) { *id = 10 + SLOT(d); return 0; }
nvmlReturn_t nvmlDeviceGetComputeInstanceId(nvmlDevice_t d, unsigned *id) { *id = 0; return 0; }

nvmlReturn_t nvmlDeviceGetAttributes_v2(nvmlDevice_t d, nvmlDeviceAttributes_t *a) {
  int n = slices(CARD(d), SLOT(d));
  *a = (nvmlDeviceAttributes_t){.multiprocessorCount = 16 * n, .gpuInstanceSliceCount = n, .computeInstanceSliceCount = n, .memorySizeMB = 9984 * eighths(d)};
  return 0;
}

// Only link 5 is up, after some that are down or missing. It leads to a switch, or to the card in the file "peer".
nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t d, unsigned link, nvmlEnableState_t *up) {
  *up = link == 5 && number(CARD(d), "peer", 99) >= 0;
  return link == 0 ? 3 : link == 1 || link > 17 ? 2 : 0;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t d, unsigned link, nvmlPciInfo_t *info) { return pci(number(CARD(d), "peer", 99), info); }

nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t d, unsigned link, nvmlIntNvLinkDeviceType_t *type) {
  *type = number(CARD(d), "peer", 99) == 99 ? 2 : 0;
  return 0;
}

// Two cards meet at the higher of their levels.
nvmlReturn_t nvmlDeviceGetTopologyCommonAncestor(nvmlDevice_t a, nvmlDevice_t b, nvmlGpuTopologyLevel_t *level) {
  int x = number(CARD(a), "level", 50), y = number(CARD(b), "level", 50);
  *level = x > y ? x : y;
  return 0;
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set) { set->handle = (void *)registered; return 0; }
nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) { return 0; }
nvmlReturn_t nvmlDeviceGetSupportedEventTypes(nvmlDevice_t d, unsigned long long *types) { *types = number(CARD(d), "events", 0xff); return 0; }

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t d, unsigned long long types, nvmlEventSet_t set) {
  if (types & ~number(CARD(d), "events", 0xff)) return 3;
  registered[CARD(d)] = types;
  return 0;
}

// The file "xid" is one event, of the type in "event" and about the instance in "instance".
nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *event, unsigned milliseconds) {
  for (int i = 0, cards = number(LIBRARY, "cards", 0); i < cards; i++) {
    long long xid = number(i, "xid", -1), type = number(i, "event", 8), instance = number(i, "instance", -1);
    if (xid < 0 || unlink(locate(i, "xid", "").text) || !(registered[i] & type)) continue;
    *event = (nvmlEventData_t){HANDLE(i, -1), type, xid, instance, instance < 0 ? -1 : 0};
    return 0;
  }
  return 10;
}
#endif
