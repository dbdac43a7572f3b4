/* Preloaded over the CUDA runtime. It appends each fatbin that a file registers to the file $REGISTERED, which shows
   what the driver would be given. The wrapper follows the toolkit's fatbinary_section.h. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

struct wrapper { int magic, version; const unsigned long long *data; };

static void save(const unsigned long long *fatbin) {
  FILE *file = fopen(getenv("REGISTERED"), "a");
  fwrite(fatbin, 1, 16 + fatbin[1], file);
  fclose(file);
}

void **__cudaRegisterFatBinary(struct wrapper *wrapper) {
  save(wrapper->data);
  return ((void **(*)(void *))dlsym(RTLD_NEXT, "__cudaRegisterFatBinary"))(wrapper);
}
