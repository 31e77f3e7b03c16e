"""torch tensors whose elements are spread over ranks. Nothing imports this until a call has such a tensor.

route.py       the ways in: a DTensor, or a plain shard and its process group
placement.py   from DTensors to this rank's shards, and back
split.py       where a shard lies in its slices, and the collective that exchanges states
fused.py       fused functions, in both ways
autograd.py    runs an op's `merge`, and its `backward_of_shard`
"""
