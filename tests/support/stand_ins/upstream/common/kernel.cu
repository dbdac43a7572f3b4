static __global__ void twice(int *x) { *x *= 2; }
void launch(int *x) { twice<<<1, 1>>>(x); }
