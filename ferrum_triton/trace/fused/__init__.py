"""The compiler of `ft.fuse`, from array code to the passes that a backend runs. It needs no framework.

values.py         stand-ins for arrays, on which the user's function runs
program.py        what they record: typed steps with shapes, as plain data
derivatives.py    from a program to those of its gradients and tangents
schedule.py       from a program to passes, each of which reads its arrays in one sweep
passes.py         a pass, as the graphs that backends print or evaluate
triton_source.py  those graphs in Triton
"""
