def candidates(problem, prepare):
    yield from ()
