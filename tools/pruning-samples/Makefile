# One file for each layout that the pruner handles. `make gpu-check` runs pruned copies, and tests/pruner inspects them.
NVCC = nvcc -Wno-deprecated-gpu-targets -cudart shared -Xcompiler -fPIC -Xfatbin -compress=false $(NVCC_GENCODE)

all: load plain.so relocatable.so fixed-address.so program

plain.so: first.o second.o main.o
relocatable.so: first.rdc.o second.rdc.o main.o
fixed-address.so: first.o fixed.o second.o main.o
%.so:
	$(NVCC) -shared $^ -o $@
program: first.o second.o main.o
	$(NVCC) $^ -o $@
first.o second.o: %.o: kernel.cu
	$(NVCC) -DNAME=$* -c $< -o $@
first.rdc.o second.rdc.o: %.rdc.o: kernel.cu
	$(NVCC) -DNAME=$* -rdc=true -c $< -o $@
fixed.fatbin: kernel.cu
	$(NVCC) -DNAME=fixed -fatbin $< -o $@
fixed.o: fixed.fatbin
%.o: %.c
	$(CC) -fPIC -c $< -o $@
load: load.c
	$(CC) $< -o $@ -ldl
random: random.cu
	$(NVCC) $< -o $@ -lcurand
