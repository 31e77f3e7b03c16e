"""One of two ranks: `python -m tests.output_layer.ranks RANK FOLDER`. Each must match a single process."""

import copy
import sys
from datetime import timedelta
from unittest import mock

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

import ferrum_triton as ft
from ferrum_triton.ops.linear import torch_sweep

from ..patching.models import batch, gives_logits, tiny
from .cases import CASES, CLASSES
from .on_torch import assert_matches, outcome, tensors


def whole(array):
    return array.full_tensor() if isinstance(array, DTensor) else array


def classes_split_over_a_group(rank, mesh):
    """A rank's gradient of x is its own term, as with `cross_entropy(x @ shard.T, group=...)`."""
    for name, cut in (
        ("mean", 20),
        ("smoothing-z_loss", 40),
        ("weights-smoothing", 30),
        ("log_probs-frozen", CLASSES),
    ):
        case, own = CASES[name], slice(cut, None) if rank else slice(cut)
        wanted, shards = outcome(case.whole, tensors(case)), tensors(case)
        for each in shards.keys() & {"linear_weight", "linear_bias", "weight"}:
            shards[each] = shards[each].detach()[own].requires_grad_(each in case.leaves)
        found = outcome(case._replace(options={**case.options, "group": mesh.get_group()}).ours, shards)
        dist.all_reduce(found[1])
        assert_matches(found, [*wanted[:2], *(each[own] for each in wanted[2:])])


def dtensors(rank, mesh):
    layouts = [
        {"linear_weight": Shard(0)},
        {"x": Replicate(), "linear_weight": Shard(0), "linear_bias": Shard(0), "weight": Shard(0)},
        {"x": Shard(1), "linear_weight": Shard(0), "tokens": Shard(0)},
        {"x": Shard(2), "linear_weight": Shard(1)},
    ]
    for name in (
        "smoothing-z_loss",
        "weights-smoothing",
        "mask-trained-temperatures",
        "log_probs-entropy-mask",
        "log_probs-trained-scale",
    ):
        case = CASES[name]
        wanted = outcome(case.whole, tensors(case))
        for layout in layouts:
            arrays = tensors(case)
            for each in layout.keys() & arrays.keys():
                spread = distribute_tensor(arrays[each].detach(), mesh, [layout[each]], src_data_rank=None)
                arrays[each] = spread.requires_grad_(each in case.leaves)
            found = outcome(lambda case=case, **given: [r.full_tensor() for r in case.ours(**given)], arrays)
            assert_matches(list(map(whole, found)), wanted)


def two_steps(model, inputs):
    """The losses, and then the parameters."""
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.5), []
    for _ in range(2):
        outputs = model(**inputs)
        outputs.loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(outputs.loss.detach())
    return outputs, torch.stack(losses), [whole(each).detach() for each in model.parameters()]


def sharded(model, mesh, groups, **options):
    for modules in (*model.model.layers, *groups(model), model):
        fully_shard(modules, mesh=mesh, reshard_after_forward=True, **options)
    return model


def a_patched_model_under_ddp_and_fsdp(rank, mesh):
    """The output layer's weight may be there only during that layer's own call."""
    inputs = batch()
    items = (inputs["labels"][:, 1:] != -100).sum()
    own = {**{name: each[rank : rank + 1] for name, each in inputs.items()}, "num_items_in_batch": items / 2}
    wrappers = [
        (True, DistributedDataParallel),
        (True, lambda model: sharded(model, mesh, lambda model: [])),
        (False, lambda model: sharded(model, mesh, lambda model: [model.lm_head])),
        (False, lambda model: sharded(model, mesh, lambda model: [[model.model.norm, model.lm_head]])),
    ]
    for place, (tied, wrap) in enumerate(wrappers):
        model = tiny("Llama", tie_word_embeddings=tied)
        wanted = two_steps(copy.deepcopy(model), inputs)[1:]
        if place % 2:  # before it is wrapped, or after
            ft.patch(model)
        report = ft.patch(model := wrap(model))
        outputs, losses, parameters = two_steps(model, own)
        dist.all_reduce(losses)
        assert_close((losses / 2, parameters), wanted)
        assert (report.left, gives_logits(outputs)) == ({}, False)

    policy, losses = MixedPrecisionPolicy(torch.bfloat16, output_dtype=torch.bfloat16), []
    for patched in (False, True):
        model = tiny("Llama", tie_word_embeddings=False)
        for modules, options in ((model.lm_head, {"mp_policy": policy}), (model, {})):
            fully_shard(modules, mesh=mesh, **options)
        if patched:
            ft.patch(model)
        losses.append(two_steps(model, own)[1])
    assert_close(losses[1][0], losses[0][0])  # the loss is not rounded, as the layer's output would be
    assert_close(losses[1][1], losses[0][1], rtol=2**-9, atol=0)  # after a step by gradients in bfloat16


if __name__ == "__main__":
    torch.set_num_threads(1)
    rank = int(sys.argv[1])
    dist.init_process_group("gloo", f"file://{sys.argv[2]}/rendezvous", timedelta(seconds=120), 2, rank)
    mesh = init_device_mesh("cpu", (2,))
    with mock.patch.object(torch_sweep, "SHARED_ROWS", 4):
        for check in (classes_split_over_a_group, dtensors, a_patched_model_under_ddp_and_fsdp):
            check(rank, mesh)
    dist.destroy_process_group()
