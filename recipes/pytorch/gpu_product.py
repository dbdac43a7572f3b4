import torch

torch.cuda.init()
left, right = torch.randint(-8, 8, (2, 256, 256)).float()  # small integers, whose products are exact even in TF32
for gpu in range(torch.cuda.device_count()):
    # cuBLAS computes the product, and a kernel from the torch wheel adds to it.
    assert torch.equal((left.cuda(gpu) @ right.cuda(gpu) + 1).cpu(), left @ right + 1), f"wrong product on GPU {gpu}"
    print("product ok on", torch.cuda.get_device_name(gpu))
