"""A user's reduction, from Python functions to code for each backend. Importing it needs no framework.

tracer.py      runs each function once, on stand-ins, and records a `Graph`
kinds.py       gives every step of a graph a type, for float or for integer elements
definition.py  the four graphs of a reduction, as plain data that can be pickled
evaluate.py    runs a graph on arrays, for the portable path and for laws.py
laws.py        checks on samples that the state forms a commutative monoid
printer.py     prints a graph by a table of spellings: triton_source.py, metal_source.py
"""
