"""torch tensors whose elements are spread over ranks. Nothing imports this until a call has such a tensor.

route.py       the ways in: a DTensor, or a plain shard and its process group
placement.py   from DTensors to this rank's shards, and back
split.py       where a shard lies in its slices, and the collective that exchanges states
reductions.py  each reduction's state, and its merge
logits.py      the same for the softmaxes, logsumexp and the logits functions
custom.py      the same for a user's reduction
autograd.py    gradients, from the rules of `gradients`
"""
