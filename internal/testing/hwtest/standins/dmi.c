// A stand-in for Hygon's libhydmi.so, which has no call to start it.
#define STATE "INLAY_STANDIN_DCU"
#include "standin.h"

typedef struct { char name[256]; int compute_unit_count; uint64_t global_mem_size, usage_mem_size, container_id; int device_id; } device_info;
AT(device_info, global_mem_size, 264);
AT(device_info, device_id, 288);
SIZE(device_info, 296);

int dmiGetDeviceCount(int *n) {
  begin();
  *n = number(LIBRARY, "dmi_cards", number(LIBRARY, "cards", 0));
  return 0;
}

int dmiGetDeviceInfo(int i, device_info *info) {
  ENTER(i);
  *info = (device_info){.compute_unit_count = 120, .global_mem_size = 65520ull << 20, .device_id = i};
  text(i, "dmi_name", info->name, sizeof info->name, "K100_AI, gfx928");
  return 0;
}
