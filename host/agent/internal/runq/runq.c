//go:build ignore

// SPDX-License-Identifier: Apache-2.0 OR MIT OR GPL-2.0-only
//
// Counts how long each pod's threads wait for a CPU, from becoming runnable to running. It only observes.
// It includes nothing: the few kernel types that it reads are declared here, and relocated at load (CO-RE).

typedef unsigned int u32;
typedef unsigned long long u64;

#define SEC(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))
#define KERNEL_TYPE __attribute__((preserve_access_index))
#define FIELD_EXISTS(field) __builtin_preserve_field_info(field, 2)

// Helpers and map types are known by their numbers in linux/bpf.h.
static void *(*const map_lookup)(void *map, const void *key) = (void *)1;
static long (*const map_update)(void *map, const void *key, const void *value, u64 flags) = (void *)2;
static u64 (*const now_ns)(void) = (void *)5;
enum { MAP_HASH = 1, MAP_LRU_HASH = 9 };

struct kernfs_node { u64 id; } KERNEL_TYPE;
struct cgroup { struct kernfs_node *kn; } KERNEL_TYPE;
struct cgroup_subsys_state { struct cgroup *cgroup; } KERNEL_TYPE;
// The CPU controller's group, which is there under cgroup v1 and v2 alike.
struct task_group { struct cgroup_subsys_state css; struct task_group *parent; } KERNEL_TYPE;
struct task_struct { int pid; unsigned int __state; struct task_group *sched_task_group; } KERNEL_TYPE;
// Before Linux 5.14.
struct task_struct___old { long state; } KERNEL_TYPE;

enum {
  TASK_RUNNING = 0,
  BUCKETS = 24,
  // A container may have groups of its own below the pod's.
  DEEPEST = 4,
};

// Bucket i counts the waits of under 2^i µs that no earlier bucket does. The last has all the rest.
struct histogram {
  u64 counts[BUCKETS];
  u64 total_ns;
};

// By the id of the pod's group. The agent adds and removes the entries.
struct {
  int (*type)[MAP_HASH];
  int (*max_entries)[4096];
  u64 *key;
  struct histogram *value;
} pods SEC(".maps");

// By thread id: since when it has waited, or 0. An entry is reused, which is far cheaper than replacing it.
struct {
  int (*type)[MAP_LRU_HASH];
  int (*max_entries)[65536];
  u32 *key;
  u64 *value;
} waiting SEC(".maps");

// Idle tasks and kernel threads are in the root group, and cost no more than this.
INLINE struct task_group *parent_group(struct task_struct *task) { return task->sched_task_group->parent; }

INLINE void begin_wait(struct task_struct *task) {
  if (!parent_group(task))
    return;
  u32 thread = task->pid;
  u64 now = now_ns(), *since = map_lookup(&waiting, &thread);
  if (since)
    *since = now;
  else
    map_update(&waiting, &thread, &now, 0);
}

INLINE u64 bucket_of(u64 microseconds) {
  u64 bits = 0;
#pragma unroll
  for (int step = 16; step > 0; step /= 2)
    if (microseconds >> step) {
      microseconds >>= step;
      bits += step;
    }
  bits += microseconds > 0;
  // Keeps the compiler from dropping the bound, which the verifier must see.
  asm volatile("" : "+r"(bits));
  return bits < BUCKETS ? bits : BUCKETS - 1;
}

INLINE void end_wait(struct task_struct *task) {
  struct task_group *group = parent_group(task);
  if (!group)
    return;
  u32 thread = task->pid;
  u64 *since = map_lookup(&waiting, &thread);
  if (!since || !*since)
    return;
  long long waited = now_ns() - *since;
  *since = 0;
  // The wait may have begun on another CPU, whose clock is a little ahead.
  if (waited < 0)
    waited = 0;
  for (int depth = 0; depth < DEEPEST && group; depth++, group = group->parent) {
    u64 id = group->css.cgroup->kn->id;
    struct histogram *pod = map_lookup(&pods, &id);
    if (pod) {
      __sync_fetch_and_add(&pod->counts[bucket_of((u64)waited / 1000)], 1);
      __sync_fetch_and_add(&pod->total_ns, waited);
      return;
    }
  }
}

INLINE int runnable(struct task_struct *task) {
  if (FIELD_EXISTS(task->__state))
    return task->__state == TASK_RUNNING;
  return ((struct task_struct___old *)task)->state == TASK_RUNNING;
}

SEC("tp_btf/sched_wakeup")
int on_wakeup(u64 *arguments) {
  begin_wait((struct task_struct *)arguments[0]);
  return 0;
}

SEC("tp_btf/sched_wakeup_new")
int on_new_task(u64 *arguments) {
  begin_wait((struct task_struct *)arguments[0]);
  return 0;
}

SEC("tp_btf/sched_switch")
int on_switch(u64 *arguments) {
  struct task_struct *previous = (struct task_struct *)arguments[1];
  unsigned char preempted = arguments[0];
  if (preempted || runnable(previous))
    begin_wait(previous);
  end_wait((struct task_struct *)arguments[2]);
  return 0;
}

// The kernel shows its structures only to programs under a licence that is compatible with its own.
char licence[] SEC("license") = "Dual MIT/GPL";
