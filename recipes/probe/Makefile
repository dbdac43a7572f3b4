PROGRAMS = probe-kernel
NVCC = nvcc

all: $(PROGRAMS)

probe-mpi: LIBRARIES = $(shell mpicc --showme:incdirs | sed 's/[^ ]*/-I&/g') \
  $(shell mpicc --showme:libdirs | sed 's/[^ ]*/-L&/g') -lmpi
probe-nccl: LIBRARIES = -lnccl

probe-%: %.cu probe.h
	$(NVCC) -O2 -cudart shared $(NVCC_GENCODE) $< -o $@ $(LIBRARIES)

install: all
	install -D -t $(PREFIX)/bin $(PROGRAMS)
