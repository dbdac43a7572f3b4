import os
import tempfile

import torch
import torch.distributed as dist

os.environ.update(CUDA_VISIBLE_DEVICES="", GLOO_SOCKET_IFNAME="lo")
store = f"file://{tempfile.mkdtemp()}/store"
child = os.fork()  # after the import, which takes most of the time
rank = int(child == 0)
dist.init_process_group("gloo", store, rank=rank, world_size=2)
# Each rank has the data for one weight only, so it learns the other one from the allreduce.
inputs, expected = torch.eye(2)[rank], torch.tensor([3.0, 5.0])
weights = torch.zeros(2, requires_grad=True)
for _ in range(8):
    (gradient,) = torch.autograd.grad((inputs @ (weights - expected)) ** 2, weights)
    dist.all_reduce(gradient)
    weights.data -= 0.4 * gradient
dist.destroy_process_group()
assert abs(weights.detach().numpy() - [3, 5]).max() < 1e-3, weights
os.write(1, f"rank {rank} of 2 trained with torch {torch.__version__}\n".encode())
assert not child or os.wait()[1] == 0
