// nvidia-smi --query-gpu=FIELD,... --format=csv,noheader,nounits
#include <stdio.h>
#include <string.h>

#include "card.h"

// The real program's exit statuses. Like it, this one complains on stdout.
enum { BAD_ARGUMENT = 2, NO_DEVICES = 6 };

static bool print_field(FILE *row, const char *field) {
  if (strcmp(field, "index") == 0) fputs("0", row);
  else if (strcmp(field, "uuid") == 0) fputs(CARD_UUID, row);
  else if (strcmp(field, "name") == 0) fputs(CARD_NAME, row);
  else if (strcmp(field, "driver_version") == 0) fputs(card_driver_version(), row);
  else if (strcmp(field, "compute_cap") == 0) fprintf(row, "%d.%d", CARD_MAJOR, CARD_MINOR);
  else if (strcmp(field, "utilization.gpu") == 0) fputs("0", row);
  else if (strcmp(field, "memory.used") == 0) fprintf(row, "%zu", card_used_bytes() / MIB);
  else if (strcmp(field, "memory.total") == 0) fprintf(row, "%zu", card_total_bytes() / MIB);
  else if (strcmp(field, "memory.free") == 0) fprintf(row, "%zu", card_free_bytes() / MIB);
  else return false;
  return true;
}

int main(int count, char **arguments) {
  static const char QUERY[] = "--query-gpu=", FORMAT[] = "--format=csv,noheader,nounits";
  char *fields = NULL;
  bool formatted = false;
  for (int i = 1; i < count; i++) {
    if (strncmp(arguments[i], QUERY, strlen(QUERY)) == 0) fields = arguments[i] + strlen(QUERY);
    formatted |= strcmp(arguments[i], FORMAT) == 0;
  }
  if (count != 3 || !fields || !formatted) {
    printf("The stand-in answers only %sFIELD,... %s\n", QUERY, FORMAT);
    return BAD_ARGUMENT;
  }
  if (card_has_fault("lost")) {
    puts("Unable to determine the device handle for GPU0: " CARD_BUS_ID
         ": Unknown Error\nNo devices were found");
    return NO_DEVICES;
  }

  char *text;
  size_t length;
  FILE *row = open_memstream(&text, &length);
  for (char *field; (field = strsep(&fields, ","));) {
    if (!print_field(row, field)) {
      printf("Field \"%s\" is not a valid field to query.\n\n", field);
      return BAD_ARGUMENT;
    }
    if (fields) fputs(", ", row);
  }
  fclose(row);
  puts(text);
  return 0;
}
