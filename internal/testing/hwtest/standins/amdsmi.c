// A stand-in for libamd_smi.so. RELEASE is the version whose structs it has, as in 2407 for 24.7.
#define STATE "INLAY_STANDIN_AMD"
#include "standin.h"

#define PICK(v24_5, v24, later) (RELEASE <= 2405 ? (v24_5) : RELEASE < 2500 ? (v24) : (later))
#define KNOWN (RELEASE >= 2405 && RELEASE != 2408 && RELEASE < 2800)
#define ASIC_SIZE (RELEASE == 2407 ? 456 : RELEASE == 2603 ? 904 : PICK(256, 448, 896))
#define POWER_SIZE (RELEASE < 2500 ? 68 : RELEASE < 2600 ? 40 : 192)

typedef union {
  struct {
    char market_name[PICK(64, 256, 256)];
    uint32_t vendor_id;
    char vendor_name[PICK(64, 64, 256)];
    uint32_t subvendor_id;
    uint64_t device_id;
    uint32_t rev_id;
    char asic_serial[PICK(32, 32, 256)];
    uint32_t oam_id;
    uint32_t num_of_compute_units; // Reserved before 24.7.
  };
  char all[ASIC_SIZE];
} asic_info;
AT(asic_info, vendor_id, PICK(64, 256, 256));
AT(asic_info, device_id, PICK(136, 328, 520));
AT(asic_info, asic_serial, PICK(148, 340, 532));
AT(asic_info, num_of_compute_units, PICK(184, 376, 792));

typedef union {
  struct {
#if RELEASE >= 2500
    uint64_t socket_power;
#endif
    uint32_t current_socket_power, average_socket_power;
  };
  char all[POWER_SIZE];
} power_info;

typedef struct {
  char name[PICK(32, 32, 256)];
  uint32_t pid;
  uint64_t mem, engines[8], gtt_mem, cpu_mem, vram_mem, spare[5];
  char container_name[PICK(32, 32, 256)];
  uint32_t reserved[PICK(4, 4, 12)];
} proc_info;
AT(proc_info, pid, PICK(32, 32, 256));
AT(proc_info, mem, PICK(40, 40, 264));
AT(proc_info, vram_mem, PICK(128, 128, 352));
SIZE(proc_info, PICK(224, 224, 704));

// A handle is the card times 16 plus the partition, from 0x1000 up. The socket after the last card is a CPU's.
typedef uintptr_t handle;
#define CARD(h) ((int)((h) - 0x1000) / 16)
#define PART(h) ((int)((h) % 16))
// A struct of an unknown release cannot be decoded, so asking for one is a bug.
#define ENTER_STRUCT(h) do { if (!KNOWN) abort(); ENTER(CARD(h)); } while (0)

static int started, cards, parts[64];

int amdsmi_init(uint64_t flags) {
  begin();
  ENTER(LIBRARY);
  if (flags != 2) return 1;
  if (started++) return 0;
  cards = number(LIBRARY, "cards", 0);
  for (int i = 0; i <= cards; i++) parts[i] = number(i, "partitions", 1);
  return 0;
}

int amdsmi_shut_down(void) { started--; return 0; }

int amdsmi_get_lib_version(uint32_t *words) {
  if (!started && RELEASE < 2500) return 32;
  words[0] = RELEASE / 100, words[1] = RELEASE % 100, words[2] = 1;
  return 0;
}

static int fill(uint32_t *n, handle *out, uint32_t count, handle first, int step) {
  if (!started) return 32;
  if (!out || *n > count) *n = count;
  for (uint32_t i = 0; out && i < *n; i++) out[i] = first + i * step;
  return 0;
}

int amdsmi_get_socket_handles(uint32_t *n, handle *out) { return fill(n, out, cards + 1, 0x1000, 16); }
int amdsmi_get_processor_handles(handle socket, uint32_t *n, handle *out) { return fill(n, out, parts[CARD(socket)], socket, 1); }
int amdsmi_get_processor_type(handle h, uint32_t *type) { *type = CARD(h) < cards ? 1 : 2; return 0; }

int amdsmi_get_gpu_bdf_id(handle h, uint64_t *id) {
  *id = number(CARD(h), "domain", 0) << 32 | PART(h) << 28 | number(CARD(h), "bus", 0xff) << 8;
  return number(LIBRARY, "bdf_id_status", 0);
}

int amdsmi_get_gpu_device_bdf(handle h, uint64_t *bdf) {
  *bdf = number(CARD(h), "domain", 0) << 16 | number(CARD(h), "bus", 0xff) << 8 | PART(h);
  return 0;
}

int amdsmi_get_gpu_asic_info(handle h, asic_info *info) {
  ENTER_STRUCT(h);
  memset(info, 0xff, sizeof *info);
  text(CARD(h), "name", info->market_name, sizeof info->market_name, "MI300X-O");
  text(CARD(h), "unique_id", info->asic_serial, sizeof info->asic_serial, "N/A");
  info->vendor_id = 0x1002, info->device_id = number(CARD(h), "device", 0x74a1);
  info->num_of_compute_units = RELEASE < 2407 ? 7 : number(CARD(h), "units", 304) / parts[CARD(h)];
  return 0;
}

int amdsmi_get_gpu_memory_total(handle h, uint32_t type, uint64_t *bytes) {
  ENTER(CARD(h));
  *bytes = type ? 1 : (196592ull << 20) / parts[CARD(h)];
  return 0;
}

int amdsmi_get_gpu_memory_usage(handle h, uint32_t type, uint64_t *bytes) {
  ENTER(CARD(h));
  *bytes = type ? 1 : number(CARD(h), "used", 0);
  return 0;
}

int amdsmi_get_gpu_activity(handle h, uint32_t *engines) {
  ENTER(CARD(h));
  memset(engines, 1, 64);
  engines[0] = PART(h) ? 0xffff : number(CARD(h), "busy", 0);
  return 0;
}

int amdsmi_get_temp_metric(handle h, uint32_t sensor, uint32_t metric, int64_t *degrees) {
  ENTER(CARD(h));
  *degrees = sensor ? number(CARD(h), "hotspot", 99) : number(CARD(h), "celsius", 35);
  return metric || *degrees < 0 ? 2 : 0;
}

int amdsmi_get_power_info(handle h, power_info *info) {
  ENTER_STRUCT(h);
  memset(info, 1, sizeof *info);
  info->current_socket_power = number(CARD(h), "watts", 50), info->average_socket_power = number(CARD(h), "average", 0xffff);
  return 0;
}

int amdsmi_get_gpu_topo_numa_affinity(handle h, int32_t *node) { ENTER(CARD(h)); *node = number(CARD(h), "numa", -1); return 0; }

#if RELEASE >= 2500
int amdsmi_get_gpu_enumeration_info(handle h, uint32_t *info) {
  ENTER_STRUCT(h);
  memset(info, 0, RELEASE >= 2700 ? 280 : 272);
  info[0] = 128 + 8 * CARD(h) + PART(h), info[1] = 1 + 8 * CARD(h) + PART(h);
  return 0;
}
#endif

int amdsmi_get_gpu_total_ecc_count(handle h, uint64_t *counts) {
  counts[0] += 5, counts[1] += number(CARD(h), "uncorrected", 0);
  ENTER(CARD(h));
  return 0;
}

int amdsmi_topo_get_link_type(handle from, handle to, uint64_t *hops, uint32_t *type) {
  int xgmi = number(CARD(from), "hive", 1) == number(CARD(to), "hive", 1);
  *hops = 2, *type = xgmi != (RELEASE == 2600) ? 2 : 1;
  return 0;
}

int amdsmi_get_gpu_compute_partition(handle h, char *out, uint32_t size) {
  ENTER(CARD(h));
  snprintf(out, size, "%cPX", " SDTQ   C"[number(CARD(h), "partitions", 1)]);
  return 0;
}

int amdsmi_get_gpu_memory_partition(handle h, char *out, uint32_t size) { ENTER(CARD(h)); snprintf(out, size, "NPS1"); return 0; }

int amdsmi_get_gpu_process_list(handle h, uint32_t *n, proc_info *list) {
  ENTER_STRUCT(h);
  process running[MAX_PROCESSES];
  uint32_t capacity = *n;
  *n = PART(h) ? 0 : processes(CARD(h), running);
  for (uint32_t i = 0; i < *n && i < capacity; i++)
    list[i] = (proc_info){.name = "python", .pid = running[i].pid, .mem = running[i].bytes + (64 << 20), .vram_mem = running[i].bytes};
  return capacity && *n > capacity ? 15 : 0;
}
