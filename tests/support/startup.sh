# Compiles the programs and libraries for the tests of the rules about starting a program.
set -eu
echo 'int main(void) { return 0; }' >main.c
echo 'int solve(void) { return 0; }' >solve.c
echo 'int solve(void); int main(void) { return solve(); }' >user.c
gcc main.c -o program
gcc main.c -o musl-program -Wl,--dynamic-linker=/lib/ld-musl-x86_64.so.1
gcc main.c -o own-loader -Wl,--dynamic-linker=/opt/loader/ld.so
gcc -shared -fPIC solve.c -o libsolve.so -Wl,-soname,libsolve.so
gcc user.c -o uses-search-path -L. -lsolve
gcc user.c -o uses-rpath -L. -lsolve -Wl,-rpath,/opt/build

# These need no 32-bit C library: they only make the exit system call.
echo 'void _start(void) { __asm__("int $0x80" : : "a"(1), "b"(0)); }' >exit.c
gcc -m32 -nostdlib -static exit.c -o static-i386
gcc -m32 -nostdlib -pie exit.c -o dynamic-i386

# Unlike a shell, it has no fallback for a file that the kernel refuses.
echo '#include <unistd.h>
int main(int count, char **words) { execv(words[1], words + 1); return 126; }' >execve.c
gcc execve.c -o execve

echo '#include <dlfcn.h>
int main(int count, char **words) { return !dlopen(words[1], RTLD_NOW); }' >dlopen.c
gcc dlopen.c -o dlopen
gcc -shared -fPIC solve.c -o libstack.so -Wl,-soname,libstack.so -z execstack
gcc -shared -fPIC user.c -o needs-stack.so -L. -lstack -Wl,-rpath,'$ORIGIN'
gcc user.c -o links-stack -L. -lstack -Wl,-rpath,'$ORIGIN'
