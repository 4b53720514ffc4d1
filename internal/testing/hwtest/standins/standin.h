// What the stand-ins for vendors' libraries share. They are not hardware: each answers from small files that a test
// writes, in a folder for each card and one, numbered -1, for the library. The variable STATE names the place.
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LIBRARY (-1)
#define AT(type, field, offset) _Static_assert(offsetof(type, field) == (offset), #field)
#define SIZE(type, size) _Static_assert(sizeof(type) == (size), #type)

typedef struct { char text[1024]; } path;

static char folder[768];

// begin is for the function that starts the library.
static void begin(void) { snprintf(folder, sizeof folder, "%s", getenv(STATE)); }

static path locate(int card, const char *name, const char *suffix) {
  path p;
  snprintf(p.text, sizeof p.text, "%s/%d/%s%s", folder, card, name, suffix);
  return p;
}

static long long number_at(path p, long long otherwise) {
  FILE *file = fopen(p.text, "r");
  if (!file) return otherwise;
  if (fscanf(file, "%lli", &otherwise) != 1) abort();
  fclose(file);
  return otherwise;
}

static long long number(int card, const char *name, long long otherwise) { return number_at(locate(card, name, ""), otherwise); }

static void text(int card, const char *name, char *out, size_t size, const char *otherwise) {
  snprintf(out, size, "%s", otherwise);
  FILE *file = fopen(locate(card, name, "").text, "r");
  if (!file) return;
  out[fread(out, 1, size - 1, file)] = 0;
  fclose(file);
}

// The file "processes" has a PID and a number of bytes for each.
typedef struct { unsigned pid; unsigned long long bytes; } process;
#define MAX_PROCESSES 256

static unsigned processes(int card, process *out) {
  unsigned n = 0;
  FILE *file = fopen(locate(card, "processes", "").text, "r");
  if (!file) return 0;
  while (n < MAX_PROCESSES && fscanf(file, "%u %llu", &out[n].pid, &out[n].bytes) == 2) n++;
  fclose(file);
  return n;
}

// A call waits while the card has a file "hang" or FUNCTION.hang. It then fails with the status in FUNCTION.once,
// which it removes, or in FUNCTION.status or "status". One that meets another leaves the file "overlap".
static int enter(int card, const char *function) {
  static int inside;
  if (__atomic_fetch_add(&inside, 1, __ATOMIC_SEQ_CST)) {
    FILE *file = fopen(locate(LIBRARY, "overlap", "").text, "w");
    if (file) fclose(file);
  }
  path all = locate(card, "hang", ""), own = locate(card, function, ".hang"), once = locate(card, function, ".once");
  while (!access(all.text, F_OK) || !access(own.text, F_OK)) usleep(2000);
  int status = number_at(once, 0);
  if (status) unlink(once.text);
  else status = number_at(locate(card, function, ".status"), number(card, "status", 0));
  __atomic_fetch_sub(&inside, 1, __ATOMIC_SEQ_CST);
  return status;
}

#define ENTER(card) do { int status = enter(card, __func__); if (status) return status; } while (0)
