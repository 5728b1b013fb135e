// The card that every stand-in library shares: a Tesla T4 whose memory is the host's.
#pragma once
#include <stdbool.h>
#include <stddef.h>

#define CARD_NAME "Tesla T4"
#define CARD_UUID "GPU-5ca1ab1e-0000-4000-8000-000000000000"
#define CARD_BUS_ID "0000:00:1E.0"
#define CARD_MAJOR 7
#define CARD_MINOR 5
#define MIB ((size_t)1 << 20)

#define COUNT(array) (sizeof(array) / sizeof *(array))
// A stand-in declares a function's parameters only as far as the last that it reads, and marks the gaps so.
#define UNUSED __attribute__((unused))
// Exports `function` under other names, whose further parameters make no difference here.
#define SAME_AS(function, ...) __attribute__((alias(#function))) typeof(function) __VA_ARGS__

// The driver and the runtime number these alike.
typedef enum {
  SUCCESS = 0,
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  INSUFFICIENT_DRIVER = 35,
  NO_DEVICE = 100,
  NOT_FOUND = 500,
  ILLEGAL_ADDRESS = 700,
  NOT_SUPPORTED = 801,
  UNKNOWN = 999,
} cuda_status;

const char *card_driver_version(void);
// The newest CUDA that the driver serves: 13000 for 13.0.
int card_cuda_version(void);
size_t card_total_bytes(void);
// What all living processes and the test hold.
size_t card_used_bytes(void);
size_t card_free_bytes(void);

// Whether the test has broken the card in this way.
bool card_has_fault(const char *kind);
// Whether CUDA can see the card at all. Calls that need no context fail only with this.
cuda_status card_presence(void);
// What a call that runs in this process's context returns.
cuda_status card_status(void);

// Gives this process its context, unless it has one.
cuda_status card_open_context(void);
cuda_status card_allocate(void **memory, size_t bytes);
cuda_status card_free(void *memory);
// Finds the allocation that holds `address`. Host memory has none.
bool card_find_allocation(const void *address, void **start, size_t *bytes);

// Adds one to a figure of `counts()`.
void card_count(const char *figure);
// Adds a function or a kernel to `skipped()`.
void card_note_skipped(const char *name);
// A new stream, event or handle. These hold nothing, since all work is done before its call returns.
void *card_new_handle(void);
