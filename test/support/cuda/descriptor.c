#include "descriptor.h"

#include <stdlib.h>
#include <string.h>

static size_t value_bytes(enum attribute_type type) {
  switch (type) {
    case TYPE_BOOLEAN:
    case TYPE_CHAR:
      return 1;
    case TYPE_HANDLE:
    case TYPE_INT64:
    case TYPE_DOUBLE:
    case TYPE_POINTER:
    case TYPE_DESCRIPTOR:
      return 8;
    default:
      return 4;
  }
}

struct descriptor *descriptor_new(int kind) {
  struct descriptor *descriptor = calloc(1, sizeof *descriptor);
  descriptor->kind = kind;
  return descriptor;
}

void descriptor_free(struct descriptor *descriptor) {
  for (struct attribute *attribute; descriptor && (attribute = descriptor->attributes);) {
    descriptor->attributes = attribute->next;
    struct descriptor **parts = attribute->values;
    for (int64_t i = 0; attribute->type == TYPE_DESCRIPTOR && i < attribute->count; i++)
      descriptor_free(parts[i]);
    free(attribute->values);
    free(attribute);
  }
  free(descriptor);
}

static struct descriptor *copy_into(struct descriptor *target, const struct descriptor *source) {
  for (const struct attribute *each = source->attributes; each; each = each->next) {
    // A value that was set again hides the earlier one.
    if (each != descriptor_find(source, each->name)) continue;
    descriptor_set(target, each->name, each->type, each->count, each->values);
  }
  return target;
}

void descriptor_set(struct descriptor *descriptor, int name, enum attribute_type type, int64_t count,
                    const void *values) {
  size_t bytes = count * value_bytes(type);
  struct attribute *attribute = malloc(sizeof *attribute);
  *attribute = (struct attribute){name, type, count, malloc(bytes), descriptor->attributes};
  if (count > 0) memcpy(attribute->values, values, bytes);
  struct descriptor **parts = attribute->values;
  for (int64_t i = 0; type == TYPE_DESCRIPTOR && i < count; i++) {
    if (parts[i]) parts[i] = copy_into(descriptor_new(parts[i]->kind), parts[i]);
  }
  descriptor->attributes = attribute;
}

int64_t descriptor_get(const struct descriptor *descriptor, int name, int64_t room, void *values) {
  const struct attribute *attribute = descriptor_find(descriptor, name);
  int64_t count = room < attribute->count ? room : attribute->count;
  if (attribute->type == TYPE_DESCRIPTOR) {
    struct descriptor **targets = values, **parts = attribute->values;
    for (int64_t i = 0; i < count; i++) copy_into(targets[i], parts[i]);
  } else if (count > 0) {
    memcpy(values, attribute->values, count * value_bytes(attribute->type));
  }
  return attribute->count;
}

const struct attribute *descriptor_find(const struct descriptor *descriptor, int name) {
  static const struct attribute NONE;
  const struct attribute *attribute = descriptor ? descriptor->attributes : NULL;
  while (attribute && attribute->name != name) attribute = attribute->next;
  return attribute ?: &NONE;
}

const struct descriptor *descriptor_part(const struct descriptor *descriptor, int name) {
  const struct attribute *attribute = descriptor_find(descriptor, name);
  return attribute->count > 0 ? *(struct descriptor **)attribute->values : NULL;
}

double descriptor_number(const struct descriptor *descriptor, int name, double otherwise) {
  const struct attribute *attribute = descriptor_find(descriptor, name);
  if (attribute->count == 0) return otherwise;
  switch (attribute->type) {
    case TYPE_BOOLEAN:
      return *(char *)attribute->values;
    case TYPE_INT64:
      return *(int64_t *)attribute->values;
    case TYPE_FLOAT:
      return *(float *)attribute->values;
    case TYPE_DOUBLE:
      return *(double *)attribute->values;
    default:
      return *(int32_t *)attribute->values;
  }
}
