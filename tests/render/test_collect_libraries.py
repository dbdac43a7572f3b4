"""Runs the script that selects the CUDA libraries of the runtime stage, on small stand-ins for those libraries."""

from hpcbuild.render.graph.runtime import install_cuda_libraries
from hpcbuild.render.graph.scripts import SCRIPTS_DIR

# The RPATH and the RUNPATH follow the wheels of torch 2.9.1 and nvidia-cublas-cu12 12.8.4.1.
SETUP = """set -e; echo 'int f(void) { return 0; }' >/f.c
lib() { file=$1; shift; mkdir -p ${file%/*}; gcc -shared /f.c -Wl,-soname,${file##*/},--no-as-needed "$@" -o $file; }
for name in cublasLt.so.12 cufft.so.11 nvrtc.so.12 nvrtc-builtins.so.12.9 curand.so.10; do lib /toolkit/lib$name; done
wheel=/pip/nvidia/cublas/lib
lib $wheel/libcublasLt.so.12
lib $wheel/libcublas.so.12 $wheel/libcublasLt.so.12 -Wl,--enable-new-dtags,-rpath,'$ORIGIN'
lib /pip/torch/lib/libtorch_cuda.so $wheel/libcublas.so.12 /toolkit/libcufft.so.11 \\
  -Wl,--disable-new-dtags,-rpath,'$ORIGIN/../../nvidia/cublas/lib'
lib /base/libnccl.so.2
lib /jit/libjit.so /toolkit/libnvrtc.so.12
lib /solver/libsolver.so /toolkit/libcublasLt.so.12
export LD_LIBRARY_PATH=/toolkit
collect() { sh -e /collect /toolkit "$@"; echo $(ls /hpcbuild/libraries); rm -r /hpcbuild/libraries; }
"""


def test_collects_what_files_link_or_open_but_no_second_copy_of_a_wheel(docker, toolkit):
    runs = "collect '' /pip; collect '' /pip /solver; collect 'libcurand.so.* /base/*.so.* absent' /jit"
    output = docker.sh(toolkit, SETUP + runs, f"--volume={SCRIPTS_DIR}/collect-libraries:/collect:ro")
    assert output.splitlines() == [
        "libcufft.so.11",
        "libcublasLt.so.12 libcufft.so.11",
        "libcurand.so.10 libnccl.so.2 libnvrtc-builtins.so.12.9 libnvrtc.so.12",
    ]


def test_collects_the_builtins_of_each_nvrtc_that_the_runtime_stage_has(docker, toolkit):
    runs = """lib /toolkit/libnvrtc.alt.so.12; lib /toolkit/libnvrtc-builtins.alt.so.12.9
lib /alt/libalt.so /toolkit/libnvrtc.alt.so.12; collect '' /alt
lib /copy/libnvrtc.so.12; collect '' /copy
lib /hashed/app.libs/libnvrtc-672ee683.so.12; collect '' /hashed
lib /base/libnvrtc.so.11.0; lib /base/libnvrtc-builtins.so.11.0; rm /toolkit/libnvrtc*
ln -s libnvrtc-builtins.so.11.0 /base/libnvrtc-builtins.so; collect '/base/libnvrtc.*'"""
    in_wheel = "lib /pip/nvidia/cuda_nvrtc/lib/libnvrtc.so.12; collect '' /pip/nvidia\n"
    output = docker.sh(toolkit, SETUP + in_wheel + runs, f"--volume={SCRIPTS_DIR}/collect-libraries:/collect:ro")
    assert output.splitlines() == [
        "",
        "libnvrtc-builtins.alt.so.12.9 libnvrtc.alt.so.12",
        "libnvrtc-builtins.so.12.9",
        "libnvrtc-builtins.so.12.9",
        "libnvrtc-builtins.so libnvrtc-builtins.so.11.0 libnvrtc.so.11.0",  # 11.0 opens the name without a version
    ]


def test_builtins_of_another_release_in_the_runtime_base_do_not_replace_the_collected_ones(project, docker, toolkit):
    project.image('components.cuda = "12.9"')
    script = f"""set -e; rm -r /usr/local/cuda; mkdir -p /usr/local/cuda/lib64 /hpcbuild/libraries
cd /usr/local/cuda/lib64; touch libnvrtc-builtins.so.12.4 libcudart.so.12.4.99
(cd /hpcbuild/libraries; touch libnvrtc.so.12 libnvrtc-builtins.so.12.9 libcudart.so.12.9.79)
{" && ".join(install_cuda_libraries(project.plan(sm="80"))[0].commands)}
echo $(ls)"""
    expected = "libcudart.so.12.4.99 libnvrtc-builtins.so.12.4 libnvrtc-builtins.so.12.9 libnvrtc.so.12\n"
    assert docker.sh(toolkit, script) == expected
