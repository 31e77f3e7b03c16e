// Every kernel begins here. A .metal file is a piece of a kernel's body: MLX writes the signature, and
// kernel.py names the Walk, Map, Monoid and Finish, the types T of x and R of the results, and the macros.

#if STATE_WORDS
using States = Accumulator<Walk, Monoid>;
static_assert(sizeof(Monoid::State) == 4 * STATE_WORDS, "the host has the wrong size for this state");

threadgroup uint scratch[States::scratch_words];
#endif

const Tiling tiling = unpack_tiling(sizes, tile);
const Place place =
    find_place<Walk>(tiling, thread_index_in_threadgroup, threadgroup_position_in_grid, threadgroups_per_grid);
