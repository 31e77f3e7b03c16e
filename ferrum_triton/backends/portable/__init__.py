"""The portable path: the contract, in the vectorised operations of the array's own framework.

The input is cut into tiles, so that widening and other temporaries stay small and in cache. A monoid folds
each tile into a state and merges the states. All of it is written once, over a `Library`.
`torch_cpu` has shortcuts for the usual calls on torch CPU tensors.
"""
