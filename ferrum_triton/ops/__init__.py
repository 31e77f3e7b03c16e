"""The public functions, a file for each family: signature, checks, steps, derivatives and sharded merge.

`common/` has what several families share. CONTRIBUTING.md says how to add one.
"""

from ..runtime.op import Op as Op  # pickles of a `Reduction` from release 0.1.0 name it here
