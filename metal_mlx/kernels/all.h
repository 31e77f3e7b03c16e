// The header of every kernel.

#include "gradients.h"
#include "stats.h"
