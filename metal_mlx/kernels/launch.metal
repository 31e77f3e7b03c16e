// Every kernel begins here. A .metal file is a piece of a kernel's body: MLX writes the signature, and
// kernel.py names the Flat walk, the Map, Monoid and Finish, and fills in the words in capitals.

#if FOLDS
static_assert(sizeof(Monoid::State) == 4 * STATE_WORDS, "the host has the wrong size for this state");
threadgroup uint scratch[Scratch::cells * STATE_WORDS];
#endif

Launch launch = unpack_launch(
    sizes, tile, axes, thread_index_in_threadgroup, threads_per_threadgroup, threadgroup_position_in_grid,
    threadgroups_per_grid);
