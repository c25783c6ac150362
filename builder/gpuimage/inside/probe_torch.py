"""Verification and self-test operations for PyTorch."""

import datetime
from typing import Any, Dict, List, Optional, Tuple

import torch

Result = Tuple[List[Any], Optional[int]]
HAS_CPU = True


def is_cpu_only() -> bool:
    return not torch.version.cuda


def verify() -> None:
    if is_cpu_only():
        raise RuntimeError("this is a CPU build")
    backend = torch.backends.cudnn
    # The public function looks for a GPU in late releases, and is the only one before 1.5.
    cudnn = torch._C._cudnn.getVersionInt if hasattr(torch._C, "_cudnn") else backend.version
    if not backend.is_available() or not cudnn():
        raise RuntimeError("it has no cuDNN")
    if matrix_product(None, [[2.0, 3.0]], [[4.0], [5.0]])[0][0] != 23:
        raise RuntimeError("it computes wrongly on the CPU")


def versions() -> Dict[str, Any]:
    cudnn = torch.backends.cudnn.version()
    return {"torch": str(torch.__version__), "cuda": torch.version.cuda, "cudnn": cudnn}


def gpus() -> List[str]:
    cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return ["{0.name}, compute capability {0.major}.{0.minor}".format(card) for card in cards]


def put(device: Optional[int], array: Any) -> Any:
    return torch.tensor(array, device="cpu" if device is None else "cuda:{}".format(device))


def result(*tensors: Any) -> Result:
    on_gpu = all(each.is_cuda for each in tensors)
    arrays = [each.detach().cpu().numpy() for each in tensors]
    return arrays, tensors[0].device.index if on_gpu else None


def dot_product(device: Optional[int], a: Any, b: Any) -> Result:
    return result(torch.dot(put(device, a), put(device, b)))


def matrix_product(device: Optional[int], a: Any, b: Any) -> Result:
    return result(put(device, a) @ put(device, b))


def convolution(device: Optional[int], x: Any, kernel: Any) -> Result:
    images, weights = put(device, x).permute(0, 3, 1, 2), put(device, kernel).requires_grad_()
    if device is not None and not torch.backends.cudnn.is_acceptable(images):
        raise RuntimeError("cuDNN is not in use")
    y = torch.nn.functional.conv2d(images, weights.permute(3, 2, 0, 1))
    ((y * y).sum() / 2).backward()
    return result(y.permute(0, 2, 3, 1), weights.grad)


def save_and_load(device: Optional[int], a: Any, path: str) -> Result:
    torch.save(put(device, a), path)
    return result(torch.load(path))


def all_reduce(device: Optional[int], mine: float) -> Result:
    if device is not None:
        torch.cuda.set_device(device)
    backend = "gloo" if device is None else "nccl"
    # Another task may still be compiling PTX. The self-test's own time limit ends a hang.
    torch.distributed.init_process_group(backend, timeout=datetime.timedelta(hours=1))
    total = put(device, mine)
    torch.distributed.all_reduce(total)
    torch.distributed.barrier()  # rank 0 hosts the store, so it must not exit before the others
    return result(total)
