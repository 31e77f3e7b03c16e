// A pass of `ft.fuse`. The host generates `fused_pass`, and opens each of its operands.

fused_pass<HELD>(ARGUMENTS);
