"""A stand-in for a GPU: tensors stay on the CPU, but say that they are on CUDA and obey its rules."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CUDA = torch.device("cuda", 0)
ON_GPU = {"device": CUDA, "is_cuda": True, "is_cpu": False}
MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "__set__"}


def on_gpu(tensor):
    return tensor.layout == torch.strided and getattr(tensor.untyped_storage(), "on_gpu", False)


def named_device(values):
    devices = (each for each in values if isinstance(each, torch.device) or each in ("cpu", "cuda", "cuda:0"))
    return next((torch.device(each).type for each in devices), None)


class FakeCuda(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        if name == "__get__" and function.__self__.__name__ in ON_GPU and on_gpu(args[0]):
            return ON_GPU[function.__self__.__name__]
        if name in ("numpy", "__array__") and on_gpu(args[0]):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name in ("to", "cpu", "cuda", "type_as"):
            return self.move(name, args, kwargs, tensors)

        gpu = any(map(on_gpu, tensors))
        if name in ("__getitem__", "__setitem__"):
            if not on_gpu(args[0]) and any(on_gpu(each) for each in tree_leaves(args[1]) if torch.is_tensor(each)):
                raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor")
        elif (
            gpu
            and name not in MAY_MIX
            and not name.startswith("new_")
            and any(each.ndim and not on_gpu(each) for each in tensors)
        ):
            raise RuntimeError(f"{name}: expected all tensors to be on the same device, but found cuda:0 and cpu")
        if kwargs.get("device") is not None:
            gpu, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", "cpu"
        result = function(*args, **kwargs)
        for each in tree_leaves(tuple(result) if isinstance(result, tuple) else result):
            if torch.is_tensor(each) and name not in MAY_MIX and (gpu != on_gpu(each)):
                if any(each.untyped_storage() is given.untyped_storage() for given in tensors):
                    return self.placed(each, gpu) if each is result and "device" in kwargs else result
                each.untyped_storage().on_gpu = gpu
        return result

    def move(self, name, args, kwargs, tensors):
        options = [each for each in (*args[1:], *kwargs.values()) if not torch.is_tensor(each)]
        device = name if name in ("cpu", "cuda") else named_device(options)
        dtype = next((each for each in options if isinstance(each, torch.dtype)), tensors[-1].dtype)
        gpu = on_gpu(tensors[-1]) if device is None else device == "cuda"
        return args[0] if (gpu, dtype) == (on_gpu(args[0]), args[0].dtype) else self.placed(args[0].to(dtype), gpu)

    def placed(self, tensor, gpu):
        copy = tensor.clone()
        copy.untyped_storage().on_gpu = gpu
        return copy
