"""Our ops in torch programs.

route.py       decides which of the ways below a call takes
autograd.py    one autograd node for a call, and one for torch.func
traced.py      a call that a tracer or a dispatch mode watches, step by step
apply_op.py    `ferrum_triton::apply`, a whole call in a graph
launch_op.py   `ferrum_triton::launch`, one primitive in a graph
fused_calls.py a fused function, as torch.compile traces it
fused_ops.py   `ferrum_triton::fused_launch`, a fused program in a graph
opaque_ops.py  a whole forward or backward in a graph, under batch invariance
schemas.py     how those ops spell a call's operands
sharded/       DTensors, and `group=`
"""
