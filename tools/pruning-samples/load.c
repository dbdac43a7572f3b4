/* Usage: load LIBRARY. Opens the library and calls its main function. */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
  void *library = dlopen(argv[1], RTLD_NOW);
  if (!library) return puts(dlerror()), 1;
  return ((int (*)(void))dlsym(library, "main"))();
}
