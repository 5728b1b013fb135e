// Kernels are known by name. A few are done on the host, and the rest do nothing.
#pragma once
#include "card.h"

struct kernel;

struct kernel *kernel_new(const char *symbol);
void kernel_register(const void *host_function, const char *symbol);
struct kernel *kernel_find(const void *host_function);
// Each of `arguments` points to the value of one parameter.
cuda_status kernel_launch(struct kernel *kernel, void **arguments);
