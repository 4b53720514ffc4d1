// A stand-in for Hygon's librocm_smi64.so. RELEASE is 208 or 706.
#define STATE "INLAY_STANDIN_DCU"
#include "standin.h"

typedef struct { uint32_t pid, pasid; uint64_t vram_usage, sdma_usage; uint32_t cu_occupancy; } process_info;
SIZE(process_info, 32);

static int started, cards;

int rsmi_init(uint64_t flags) {
  begin();
  ENTER(LIBRARY);
  if (!started++) cards = number(LIBRARY, "cards", 0);
  return flags ? 1 : 0;
}

int rsmi_shut_down(void) { started--; return 0; }
int rsmi_num_monitor_devices(uint32_t *n) { *n = started ? cards : 0; return 0; }
int rsmi_dev_vendor_id_get(uint32_t i, uint16_t *id) { *id = number(i, "vendor", 0x1d94); return 0; }
int rsmi_dev_pci_id_get(uint32_t i, uint64_t *id) { *id = number(i, "domain", 0) << 32 | number(i, "bus", 0) << 8 | number(i, "function", 0); return 0; }
int rsmi_dev_id_get(uint32_t i, uint16_t *id) { ENTER(i); *id = number(i, "device", 0x6210); return 0; }
int rsmi_dev_name_get(uint32_t i, char *out, size_t size) { ENTER(i); text(i, "name", out, size, "0x6210"); return 0; }
int rsmi_dev_serial_number_get(uint32_t i, char *out, uint32_t size) { ENTER(i); text(i, "serial", out, size, ""); return 0; }
int rsmi_dev_unique_id_get(uint32_t i, uint64_t *id) { ENTER(i); *id = number(i, "unique_id", 0); return 0; }
int rsmi_dev_drm_render_minor_get(uint32_t i, uint32_t *minor) { ENTER(i); *minor = 128 + i; return 0; }
int rsmi_dev_memory_total_get(uint32_t i, uint32_t type, uint64_t *bytes) { ENTER(i); *bytes = type ? 1 : 65520ull << 20; return 0; }
int rsmi_dev_memory_usage_get(uint32_t i, uint32_t type, uint64_t *bytes) { ENTER(i); *bytes = type ? 1 : number(i, "used", 0); return 0; }
int rsmi_dev_busy_percent_get(uint32_t i, uint32_t *percent) { ENTER(i); *percent = number(i, "busy", 0); return 0; }
int rsmi_dev_power_ave_get(uint32_t i, uint32_t sensor, uint64_t *micro) { ENTER(i); *micro = number(i, "watts", 50) * 1000000; return sensor ? 1 : 0; }
int rsmi_topo_get_numa_node_number(uint32_t i, uint32_t *node) { ENTER(i); *node = number(i, "numa", -1); return 0; }

int rsmi_dev_temp_metric_get(uint32_t i, uint32_t sensor, uint32_t metric, int64_t *milli) {
  ENTER(i);
  *milli = 1000 * (sensor ? number(i, "hotspot", 99) : number(i, "celsius", 35));
  return metric || *milli < 0 ? 2 : 0;
}

#if RELEASE >= 706
int rsmi_dev_cu_num_get(uint32_t i, int32_t *units) { ENTER(i); *units = 120; return 0; }
#endif

int rsmi_topo_get_link_type(uint32_t i, uint32_t j, uint64_t *hops, uint32_t *type) {
  *hops = 2, *type = number(i, "hive", 1) == number(j, "hive", 1) ? 2 : 1;
  return 0;
}

int rsmi_dev_ecc_count_get(uint32_t i, uint64_t block, uint64_t *counts) {
  ENTER(i);
  if (block == 2) return 2;
  memset(counts, 1, RELEASE >= 706 ? 64 : 16);
  counts[1] = number(i, block == 1 ? "uncorrected" : "uncorrected_gfx", 0);
  return 0;
}

int rsmi_compute_process_info_get(process_info *list, uint32_t *n) {
  ENTER(LIBRARY);
  uint32_t total = 0;
  for (int i = 0; i < cards; i++) {
    process running[MAX_PROCESSES];
    for (unsigned k = 0, count = processes(i, running); k < count; k++, total++) {
      if (list && total == *n) return 11;
      if (list) list[total] = (process_info){.pid = running[k].pid, .pasid = 9};
    }
  }
  *n = total;
  return 0;
}

int rsmi_compute_process_info_by_device_get(uint32_t pid, uint32_t i, process_info *info) {
  ENTER(i);
  process running[MAX_PROCESSES];
  for (unsigned k = 0, count = processes(i, running); k < count; k++)
    if (running[k].pid == pid) return *info = (process_info){.pid = pid, .vram_usage = running[k].bytes}, 0;
  return 10;
}
