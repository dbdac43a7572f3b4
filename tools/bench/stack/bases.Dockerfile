# Stand-ins for NVIDIA's base images. devel has the real CUDA toolkit and a compiler, and runtime has only libcudart.
ARG PLAIN
FROM hpcbuild-stage/toolkit:cuda AS toolkit

FROM $PLAIN AS plain
ENV LD_LIBRARY_PATH=/usr/local/cuda/lib64 NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM plain AS devel
RUN apt-get update -qq && apt-get install -y -qq --no-install-recommends build-essential && rm -rf /var/lib/apt/lists/*
COPY --from=toolkit /usr/local/cuda /usr/local/cuda
ENV PATH=/usr/local/cuda/bin:$PATH

FROM plain AS runtime
RUN --mount=from=toolkit,target=/toolkit \
    mkdir -p /usr/local/cuda/lib64 && cp -P /toolkit/usr/local/cuda/lib64/libcudart.so.* /usr/local/cuda/lib64
