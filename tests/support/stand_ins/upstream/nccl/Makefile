# Based on NVIDIA/nccl: makefiles/common.mk at 020f4072321b, and src/device/Makefile of 2.27, which builds some kernels
# for Blackwell regardless of NVCC_GENCODE.
PREFIX ?= /usr/local
NVCC_GENCODE ?= -gencode=arch=compute_50,code=sm_50
NVCC = $(CUDA_HOME)/bin/nvcc -Xcompiler -fPIC -c
src.build:
	python3 --version
	$(NVCC) $(NVCC_GENCODE) kernel.cu
	$(NVCC) -gencode=arch=compute_100f,code=sm_100f -Dlaunch=fp8 kernel.cu -o fp8.o
	$(NVCC) -DBODY='{ return {}; }' -x c++ nccl.h -o api.o
	c++ -shared kernel.o fp8.o api.o -L$(CUDA_HOME)/lib64 -lcudart_static -Wl,-soname,libnccl.so.2 -o libnccl.so.2
src.install:
	install -D -t $(PREFIX)/lib libnccl.so.2
	install -D -t $(PREFIX)/include nccl.h
	ln -s libnccl.so.2 $(PREFIX)/lib/libnccl.so
