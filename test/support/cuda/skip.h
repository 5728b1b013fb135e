// The build gives each library a SKIP for every function of the real one. Those that it defines itself win.
#pragma once
#include "card.h"

// What the library's skipped functions return.
__attribute__((visibility("hidden"))) int skipped_status(void);

#define SKIP(name)                        \
  __attribute__((weak)) int name(void) {  \
    static _Atomic bool noted;            \
    if (!noted) card_note_skipped(#name); \
    noted = true;                         \
    return skipped_status();              \
  }
