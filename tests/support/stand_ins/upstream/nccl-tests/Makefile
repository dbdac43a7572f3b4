# Based on NVIDIA/nccl-tests: src/Makefile at 00f52811b818. There is no install target.
NVCC_GENCODE ?= -gencode=arch=compute_50,code=sm_50
all:
	test "$(MPI)" = 1 && test -f $(NCCL_HOME)/include/nccl.h
	mkdir -p build && touch build/all_reduce.o
	$(CUDA_HOME)/bin/nvcc $(NVCC_GENCODE) -I$(MPI_HOME)/include -I$(NCCL_HOME)/include kernel.cu main.cpp \
	  -L$(MPI_HOME)/lib -L$(NCCL_HOME)/lib -lmpi -lnccl -o build/all_reduce_perf
