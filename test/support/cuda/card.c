// The card's state lives in a folder, so that processes share it and a test can read and change it:
//
//   driver-version, total-mib, held-mib   settings
//   faults/KIND                           present while the card is broken in that way
//   contexts/ID                           one for each context: locked while its process lives, and as
//                                         long (though sparse) as the memory that it holds
//   poisoned/ID                           present once that context has met an illegal address
//   counts, skipped                       a line for each event
#include "card.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#define CONTEXT_BYTES (102 * MIB)
// The driver hands out memory in pages of this size.
#define PAGE_BYTES (2 * MIB)

struct allocation {
  char *start;
  size_t bytes;
  struct allocation *next;
};

static int folder = -1;
static char driver_version[32];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_int context = -1;
static char poison_file[64];
static size_t charged_bytes;
static struct allocation *allocations;

static int open_state(const char *name, int flags) {
  return openat(folder, name, flags | O_CLOEXEC, 0600);
}

static bool exists(const char *name) {
  return faccessat(folder, name, F_OK, 0) == 0;
}

static void read_setting(const char *name, char *text, size_t size) {
  int file = open_state(name, O_RDONLY);
  ssize_t length = read(file, text, size - 1);
  text[length > 0 ? length : 0] = '\0';
  close(file);
}

static size_t read_mib_as_bytes(const char *name) {
  char text[32];
  read_setting(name, text, sizeof text);
  return strtoull(text, NULL, 10) * MIB;
}

static void append_line(const char *name, const char *line) {
  char text[PIPE_BUF];
  int length = snprintf(text, sizeof text, "%.*s\n", PIPE_BUF - 2, line);
  int file = open_state(name, O_WRONLY | O_APPEND);
  // One write, so that lines from several processes never mix.
  if (file >= 0 && write(file, text, length) != length) perror(name);
  close(file);
}

__attribute__((constructor)) static void find_folder(void) {
  const char *path = getenv("STAND_IN_GPU");
  if (path) folder = open(path, O_DIRECTORY | O_CLOEXEC);
  read_setting("driver-version", driver_version, sizeof driver_version);
}

const char *card_driver_version(void) {
  return driver_version;
}

int card_cuda_version(void) {
  int branch = atoi(driver_version);
  return branch >= 580 ? 13000 : branch >= 525 ? 12000 : 11000;
}

size_t card_total_bytes(void) {
  return read_mib_as_bytes("total-mib");
}

size_t card_used_bytes(void) {
  size_t used = read_mib_as_bytes("held-mib");
  DIR *contexts = fdopendir(open_state("contexts", O_DIRECTORY));
  if (!contexts) return 0;
  for (struct dirent *entry; (entry = readdir(contexts));) {
    if (entry->d_name[0] == '.') continue;
    int file = openat(dirfd(contexts), entry->d_name, O_RDONLY | O_CLOEXEC);
    struct stat facts;
    bool alive = flock(file, LOCK_SH | LOCK_NB) != 0;
    if (alive && fstat(file, &facts) == 0) used += facts.st_size;
    close(file);
  }
  closedir(contexts);
  // A test may ask to hold more than is left.
  return MIN(used, card_total_bytes());
}

size_t card_free_bytes(void) {
  return card_total_bytes() - card_used_bytes();
}

bool card_has_fault(const char *kind) {
  char name[64];
  snprintf(name, sizeof name, "faults/%s", kind);
  return exists(name);
}

cuda_status card_presence(void) {
  const char *visible = getenv("CUDA_VISIBLE_DEVICES");
  if (visible && visible[0] != '0' && strncmp(visible, CARD_UUID, strlen(CARD_UUID)) != 0) return NO_DEVICE;
  return card_has_fault("lost") ? UNKNOWN : SUCCESS;
}

cuda_status card_status(void) {
  return card_presence() ?: context >= 0 && exists(poison_file) ? ILLEGAL_ADDRESS : SUCCESS;
}

// Takes memory from the card, or gives it back. The folder's lock keeps two processes from taking the same.
static cuda_status charge(int file, ptrdiff_t bytes) {
  int card = open_state(".", O_DIRECTORY);
  flock(card, LOCK_EX);
  bool fits = bytes <= (ptrdiff_t)card_free_bytes() && ftruncate(file, charged_bytes + bytes) == 0;
  if (fits) charged_bytes += bytes;
  flock(card, LOCK_UN);
  close(card);
  return fits ? SUCCESS : OUT_OF_MEMORY;
}

static cuda_status create_context(void) {
  char name[64];
  int file = -1;
  // A dead process may have had the same id.
  for (int suffix = 0; file < 0; suffix++) {
    if (!exists("contexts")) return UNKNOWN;
    snprintf(name, sizeof name, "contexts/%d-%d", getpid(), suffix);
    snprintf(poison_file, sizeof poison_file, "poisoned/%d-%d", getpid(), suffix);
    if (!exists(name) && (file = open_state(name, O_RDWR | O_CREAT)) < 0) return UNKNOWN;
  }
  flock(file, LOCK_EX);
  if (charge(file, CONTEXT_BYTES) != SUCCESS) {
    unlinkat(folder, name, 0);
    close(file);
    return OUT_OF_MEMORY;
  }
  context = file;
  card_count("contexts");
  return SUCCESS;
}

cuda_status card_open_context(void) {
  pthread_mutex_lock(&lock);
  cuda_status status = card_presence() ?: context >= 0 ? SUCCESS : create_context();
  pthread_mutex_unlock(&lock);
  return status;
}

static size_t in_pages(size_t bytes) {
  return (bytes + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES;
}

cuda_status card_allocate(void **memory, size_t bytes) {
  *memory = NULL;
  cuda_status status = card_open_context() ?: card_status();
  if (status != SUCCESS || bytes == 0) return status;
  // The host spends nothing on pages that are never touched, so the card may be larger than the host.
  void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return OUT_OF_MEMORY;

  pthread_mutex_lock(&lock);
  status = charge(context, in_pages(bytes));
  if (status == SUCCESS) {
    struct allocation *allocation = malloc(sizeof *allocation);
    *allocation = (struct allocation){start, bytes, allocations};
    allocations = allocation;
    *memory = start;
  } else {
    munmap(start, bytes);
  }
  pthread_mutex_unlock(&lock);
  return status;
}

cuda_status card_free(void *memory) {
  cuda_status status = card_open_context() ?: card_status();
  if (status != SUCCESS || !memory) return status;

  pthread_mutex_lock(&lock);
  struct allocation **link = &allocations;
  while (*link && (*link)->start != memory) link = &(*link)->next;
  struct allocation *allocation = *link;
  if (allocation) {
    *link = allocation->next;
    munmap(allocation->start, allocation->bytes);
    charge(context, -in_pages(allocation->bytes));
    free(allocation);
  } else {
    status = INVALID_VALUE;
  }
  pthread_mutex_unlock(&lock);
  return status;
}

bool card_find_allocation(const void *address, void **start, size_t *bytes) {
  pthread_mutex_lock(&lock);
  struct allocation *found = allocations;
  while (found && (uintptr_t)address - (uintptr_t)found->start >= found->bytes) found = found->next;
  if (found) {
    *start = found->start;
    *bytes = found->bytes;
  }
  pthread_mutex_unlock(&lock);
  return found != NULL;
}

void card_count(const char *figure) {
  append_line("counts", figure);
}

void card_note_skipped(const char *name) {
  append_line("skipped", name);
}

void *card_new_handle(void) {
  // Callers take the lowest numbers for the default streams.
  static atomic_uintptr_t last = 0x1000;
  return (void *)++last;
}
