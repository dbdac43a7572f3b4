# Based on NVIDIA/gdrcopy's Makefile of the 2.x series, as Spack's gdrcopy/package.py at 499e264f5748 calls it.
prefix ?= /usr/local
all:
	@echo "this would build the kernel module"; false
lib:
	cc -shared -fPIC -DBODY='{ return 0; }' -x c gdrapi.h -Wl,-soname,libgdrapi.so.2 -o libgdrapi.so.2
lib_install: lib
	install -D -t $(prefix)/lib libgdrapi.so.2
	install -D -t $(prefix)/include gdrapi.h
	ln -s libgdrapi.so.2 $(prefix)/lib/libgdrapi.so
