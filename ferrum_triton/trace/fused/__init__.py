"""The compiler of `ft.fuse`, from array code to the passes that a backend runs. It needs no framework.

signature.py      what a trace depends on in the arguments
recording.py      runs the function, keeps its traces, and says where it went wrong
values.py         stand-ins for arrays, on which the user's function runs; type_names.py has their types
program.py        what they record: typed steps with shapes, as plain data
derivatives.py    from a program to those of its gradients and tangents
shards.py         from a program to the one that a rank runs on its shards
schedule.py       from a program to passes, each of which reads its arrays in one sweep
draft.py          what one pass can compute; sweep.py writes that out
passes.py         a pass, as the graphs that backends print or evaluate
triton_source.py  those graphs in Triton
metal_source.py   a whole pass in Metal
"""
