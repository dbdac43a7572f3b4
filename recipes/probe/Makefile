probe-mpi: FLAGS = -DPROBE_MPI -DOMPI_SKIP_MPICXX $(addprefix -I,$(shell mpicc --showme:incdirs)) \
  $(addprefix -L,$(shell mpicc --showme:libdirs)) -lmpi
probe-nccl: FLAGS = -DPROBE_NCCL -lnccl
probe-%: probe.cu
	nvcc -O2 -cudart shared $(NVCC_GENCODE) $< -o $@ $(FLAGS)
