// A descriptor of cuDNN's backend API: a kind, and attributes that are arrays of numbers or of descriptors.
#pragma once
#include <stddef.h>
#include <stdint.h>

// From cudnnBackendAttributeType_t. The other types are enums, of four bytes.
enum attribute_type {
  TYPE_HANDLE = 0,
  TYPE_BOOLEAN = 2,
  TYPE_INT64 = 3,
  TYPE_FLOAT = 4,
  TYPE_DOUBLE = 5,
  TYPE_POINTER = 6,
  TYPE_DESCRIPTOR = 15,
  TYPE_INT32 = 23,
  TYPE_CHAR = 24,
};

struct attribute {
  int name;
  enum attribute_type type;
  int64_t count;
  void *values;
  struct attribute *next;
};

struct descriptor {
  int kind;
  struct attribute *attributes;
};

struct descriptor *descriptor_new(int kind);
void descriptor_free(struct descriptor *descriptor);

// Values are copied, descriptors too, since a caller may destroy a part before the whole.
void descriptor_set(struct descriptor *descriptor, int name, enum attribute_type type, int64_t count,
                    const void *values);
// Copies up to `room` values out, descriptors into those that the caller has made. Returns how many there
// are.
int64_t descriptor_get(const struct descriptor *descriptor, int name, int64_t room, void *values);

// An attribute that was never set has no values.
const struct attribute *descriptor_find(const struct descriptor *descriptor, int name);
const struct descriptor *descriptor_part(const struct descriptor *descriptor, int name);
double descriptor_number(const struct descriptor *descriptor, int name, double otherwise);
