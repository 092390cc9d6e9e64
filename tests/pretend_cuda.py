"""CUDA's rules on a CPU: real values, which claim to be on cuda:0 and refuse what would fail there.

It shows mixed devices, waits for the device, contexts and cuDNN's need for one buffer, but no kernel.
"""

import contextlib
import functools
import types

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten

from bgflab.training._graphs import Graphed

GPU = torch.device("cuda", 0)
_HOST_READS = {"item", "tolist", "equal", "allclose", "nonzero", "unique", "masked_select"}
_HOST_READS |= {f"__{kind}__" for kind in ("bool", "int", "float", "index")}
_MAY_MIX = {"copy_", "_foreach_copy_", "_has_compatible_shallow_copy_type", "__set__", "set_"}
_CUDNN_RNNS = {"lstm", "gru", "rnn_relu", "rnn_tanh"}


def _tensors(*trees):
    return [leaf for leaf in tree_flatten(trees)[0] if isinstance(leaf, Tensor)]


def _is_there(tensor):
    return hasattr(tensor.untyped_storage(), "pretends")


def _put_there(result):
    for tensor in _tensors(result):
        tensor.untyped_storage().pretends = True
    return result


def _names_cuda(value):
    return isinstance(value, str | torch.device) and torch.device(value).type == "cuda"


class _CudaGenerator(torch.Generator):
    device = GPU


class _Generators(type):
    """Stands in for the class `torch.Generator`."""

    real = torch.Generator

    def __call__(cls, device="cpu"):
        return _CudaGenerator() if _names_cuda(device) else _Generators.real(device)

    def __instancecheck__(cls, value):
        return isinstance(value, _Generators.real)


class PretendCuda(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.waits = []
        """The calls that would have waited for the device."""
        self.has_context = False

    def __torch_function__(self, function, classes, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name == "__get__":
            return self._attribute(function, *args)
        if name in ("to", "cuda", "cpu"):
            return self._transfer(name, *args, **kwargs)
        if name == "pin_memory":
            self.has_context = True
            return args[0].clone()
        if name in ("device", "_parse_to"):
            return function(*args, **kwargs)
        tensors = _tensors(args, kwargs)
        here = [tensor for tensor in tensors if not _is_there(tensor)]
        goes_there = len(here) < len(tensors)
        if goes_there:
            self._check(name, args, [tensor for tensor in here if tensor.ndim])
        if kwargs.get("device") is not None and (goes_there := _names_cuda(kwargs["device"])):
            kwargs = kwargs | {"device": "cpu"}
            self.has_context = True
            self.waits += [name] * (name in ("tensor", "as_tensor"))
        if (source := kwargs.get("generator")) and isinstance(source, _CudaGenerator) != goes_there:
            raise RuntimeError(f"{name} got a generator of another device")
        result = function(*args, **kwargs)
        return _put_there(result) if goes_there and name not in _MAY_MIX else result

    def _attribute(self, getter, tensor):
        name = getattr(getter.__self__, "__name__", "")
        if not _is_there(tensor):
            return getter(tensor)
        claims = {"device": GPU, "is_cuda": True, "is_cpu": False}
        return claims[name] if name in claims else _put_there(getter(tensor))

    def _transfer(self, name, tensor, *args, **kwargs):
        goes_there, dtype, non_blocking = name == "cuda", None, kwargs.get("non_blocking")
        if name == "to" and args and isinstance(args[0], Tensor):
            goes_there, dtype = _is_there(args[0]), args[0].dtype
        elif name == "to":
            options = {key: value for key, value in kwargs.items() if key != "copy"}
            device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args, **options)
            goes_there = _is_there(tensor) if device is None else _names_cuda(device)
        crosses = goes_there != _is_there(tensor)
        self.waits += ["copy"] * (crosses and not non_blocking)
        self.has_context |= goes_there
        layout = kwargs.get("memory_format", torch.preserve_format)
        result = tensor.to(
            dtype or tensor.dtype, copy=crosses or kwargs.get("copy", False), memory_format=layout
        )
        return _put_there(result) if goes_there else result

    def _check(self, name, args, strays):
        """For a call with some tensor on the device. `strays` are its other tensors, scalars aside."""
        is_indexing = name in ("__getitem__", "__setitem__") and _is_there(args[0])
        if name in ("numpy", "__array__"):
            raise TypeError("a CUDA tensor cannot become a NumPy array")
        if strays and not (is_indexing or name in _MAY_MIX):
            raise RuntimeError(f"{name} got tensors on both cuda:0 and the CPU")
        has_mask = name == "__getitem__" and any(each.dtype == torch.bool for each in _tensors(args[1]))
        if name in _HOST_READS or has_mask or (strays and name.endswith(("copy_", "item__"))):
            self.waits.append(name)
        if name in _CUDNN_RNNS and torch.backends.cudnn.enabled:
            buffers = {weight.untyped_storage().data_ptr() for weight in args[2]}
            if len(buffers) > 1 or not hasattr(args[2][0].untyped_storage(), "is_cudnns"):
                raise RuntimeError("cuDNN would warn, and copy this RNN's weights at every call")

    def captured(self, function, slots):
        """Refuses what a capture would, and leaves the replay to Python."""
        waits = len(self.waits)
        function(*slots)
        if self.waits[waits:]:
            raise RuntimeError(f"operation not permitted when stream is capturing: {self.waits[waits:]}")
        return functools.partial(function, *slots)

    def _free_memory(self, *_):
        self.has_context = True
        return 80e9, 80e9


@torch.no_grad()
def _flatten(rnn):
    weights = rnn._flat_weights
    if weights[0].is_cuda and torch.backends.cudnn.enabled:
        buffer = torch.cat([weight.flatten() for weight in weights])
        buffer.untyped_storage().is_cudnns = True
        for weight, part in zip(weights, buffer.split([each.numel() for each in weights]), strict=True):
            weight.set_(part.view_as(weight))


class _Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, classes, args=(), kwargs=None):
        if operation is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("operation not permitted when stream is capturing")
        result = operation(*args, **kwargs or {})
        self.calls.append((operation, args, kwargs or {}, _tensors(result)))
        return result


def recorded(function, slots):
    """Like a CUDA graph: a replay runs the same operations on the same memory, and none of the Python."""
    with _Recording() as recording:
        result = function(*slots)

    @torch.no_grad()
    def replay():
        for operation, args, kwargs, outputs in recording.calls:
            if not operation.is_view and "empty" not in operation.__name__:
                for output, value in zip(outputs, _tensors(operation(*args, **kwargs)), strict=True):
                    if output.data_ptr() != value.data_ptr():
                        output.copy_(value)
        return result

    return replay


def install(monkeypatch):
    """Returns the mode, which has yet to be entered."""
    mode, fork = PretendCuda(), torch.random.fork_rng
    answers = {
        "is_available": True,
        "device_count": 1,
        "memory_reserved": 0,
        "memory_allocated": 0,
        "is_current_stream_capturing": False,
        "get_device_name": "Pretend GPU",
        "get_device_properties": types.SimpleNamespace(total_memory=80e9),
        "device": contextlib.nullcontext(),
        "manual_seed": None,
        "_lazy_init": None,
        "synchronize": None,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, functools.partial(lambda value, *_: value, answer))
    monkeypatch.setattr(torch.cuda, "mem_get_info", mode._free_memory)
    monkeypatch.setattr(torch.random, "fork_rng", lambda devices: fork(devices=[]))
    monkeypatch.setattr(torch, "Generator", _Generators("Generator", (), {}))
    monkeypatch.setattr(Graphed, "_capture", lambda graphed, slots: mode.captured(graphed._function, slots))
    monkeypatch.setattr(nn.RNNBase, "flatten_parameters", _flatten)
    return mode
