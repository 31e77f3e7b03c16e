"""Every private name of torch's that we use. Check each when torch has a new release.

Each is here because torch has no public one that says the same, or none as fast.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor as FakeTensor
from torch.autograd import forward_ad

check_at_run_time: Callable[[Any], None] = torch._check

# What is watching the call

dispatch_modes = torch._C._len_torch_dispatch_stack
in_function_mode = torch._C._is_torch_function_mode_enabled
in_jit_trace = torch._C._is_tracing
in_torch_func = torch._C._are_functorch_transforms_active
any_autocast = torch._C._is_any_autocast_enabled  # but for that of MPS


def modes_may_trace() -> bool:
    """Of dispatch modes. That of `record` only counts calls, which must run as usual."""
    return dispatch_modes() > 0 and not all(
        hasattr(torch._C._get_dispatch_stack_at(at), "only_records") for at in range(dispatch_modes())
    )


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def is_watched() -> bool:
    """By anything but autograd and autocast."""
    return forward_ad._current_level >= 0 or in_torch_func() or in_jit_trace() or modes_may_trace()


def in_backward() -> bool:
    return torch._C._current_graph_task_id() >= 0


def is_recorded(tensor: torch.Tensor) -> bool:
    """Whether make_fx, torch.export, torch.jit.trace or torch.func has it."""
    proxied = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None
    return proxied or in_jit_trace() or torch._C._functorch.is_functorch_wrapped_tensor(tensor)


# Autograd

forward_mode_enabled = forward_ad._set_fwd_grad_enabled


def autograd_restored() -> Any:
    """A context in which autograd records, even inside an op or a dispatch mode, which run below it."""
    key = torch._C.DispatchKey
    excluded = torch._C._dispatch_tls_local_exclude_set()
    for each in (key.AutogradFunctionality, key.AutogradOther, key.ADInplaceOrView):
        excluded = excluded.remove(each)
    return torch._C._ForceDispatchKeyGuard(torch._C._dispatch_tls_local_include_set(), excluded)


def primal(tensor: torch.Tensor) -> torch.Tensor:
    """Without the tangent of the innermost jvp. `forward_ad` loses track of the level in a compiled graph."""
    return torch._unpack_dual(tensor, 0)[0]


def has_storage(tensor: torch.Tensor) -> bool:
    """A batch of gradients has none, nor has the zero that autograd sometimes passes."""
    return torch._C._has_storage(tensor) and not tensor._is_zerotensor()


# A batch of gradients, as `is_grads_batched=True` and `vectorize=True` make one. It is older than torch.func.
is_batch_of_gradients = torch._C._functorch.is_legacy_batchedtensor


def without_batch(tensor: torch.Tensor) -> torch.Tensor:
    """The batch becomes its first axis."""
    return torch._remove_batch_dim(tensor, 1, 0, 0)


def as_batch(tensor: torch.Tensor) -> torch.Tensor:
    return torch._add_batch_dim(tensor, 0, 1)


is_view = torch.Tensor._is_view


def bare_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`function.apply`, for where torch.func is not active. It skips the Python that serves that."""
    return super(torch.autograd.Function, function).apply  # type: ignore[misc, no-any-return]


def unregister(library: torch.library.Library) -> None:
    library._destroy()  # type: ignore[no-untyped-call]


# Modules

REPLICATE = "_replicate_for_data_parallel"  # the method that gives DataParallel a module's shallow copy


def has_hooks(module: torch.nn.Module) -> bool:
    return bool(module._forward_pre_hooks or hooks_on_result(module))


def hooks_on_result(module: torch.nn.Module) -> list[Any]:
    """Those that are shown its result, or that result's gradient."""
    kinds = module._forward_hooks, module._backward_hooks, module._backward_pre_hooks
    return [hook for hooks in kinds for hook in hooks.values()]


# Tracing


def assert_at_run_time(condition: Any) -> None:
    """And lets the tracer rely on it from here on."""
    torch._check(condition)  # type: ignore[no-untyped-call]


# Launching. A build with no CUDA lacks these, so they are looked up when a launch needs them.


def cuda_allocator() -> Callable[..., torch.Tensor]:
    """What Inductor's code allocates with. It skips torch's dispatcher, and takes the current device."""
    return torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined, no-any-return]


def cuda_stream_reader() -> Callable[[int], int]:
    """From a device to the handle of its current stream."""
    return torch._C._cuda_getCurrentRawStream


def cuda_device() -> int:
    return torch._C._cuda_getDevice()


# Benchmarks


def launch_nothing(_: object) -> None:
    torch.cuda._sleep(0)  # type: ignore[no-untyped-call]


def inductor_has_batch_invariance() -> bool:
    from torch._inductor import config

    return hasattr(config, "batch_invariant")


# Sharded tensors


def shard_shape(dtensor: Any) -> torch.Size:
    """`to_local` would add a node to autograd's graph."""
    shape: torch.Size = dtensor._local_tensor.shape
    return shape
