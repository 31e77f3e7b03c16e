"""The kernels of `ft.fuse`. They run a generated function between our own loads, monoids and stores.

steps.py      what they are made of: loading a slab, folding a stage, writing
resident.py   hold each slice in registers through all stages: the variants resident and cluster
streaming.py  read it once for each stage: the variants stream and split
totals.py     write the elements of many tiles, and keep sums across them
"""
