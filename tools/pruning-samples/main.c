#include <stdio.h>

int first(int), second(int);
__attribute__((weak)) int fixed_fatbin_is_in_place(void);

int main(void) {
  if (fixed_fatbin_is_in_place && !fixed_fatbin_is_in_place()) return puts("a fatbin has moved"), 1;
  return first(1) && second(2) ? (puts("kernels ok"), 0) : (puts("a kernel failed"), 1);
}
