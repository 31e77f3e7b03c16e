"""The function that sizes write either agrees with the code that ran on them, or declines."""

from hypothesis import given
from hypothesis import strategies as st

from ferrum_triton.core.sizes import SCOPE, Notes


def plan(rows, width):
    if not rows or not width:
        return 0, 0, 0
    block = min(1 << (width - 1).bit_length(), 64)
    programs = -(-rows * width // block)
    if width % 4 == 0 and programs / 7 >= 2.5:
        programs = max(round(programs / 3), abs(rows - width))
    return block, programs, ["rows", "columns"][rows > width] == "rows" and rows + 1


def resizer(function, *sizes):
    notes, scope = Notes(sizes), dict(SCOPE)
    exec(notes.source(function(*notes.given)), scope)
    return scope["resize"]


SIZES = st.tuples(st.integers(0, 200), st.integers(0, 200))


@given(SIZES, st.lists(SIZES, min_size=20, max_size=20))
def test_it_agrees_or_declines(first, others):
    resize = resizer(plan, *first)
    assert resize(*first) == (plan(*first), None)
    for sizes in others:
        numbers, parting = resize(*sizes)
        assert numbers == (None if parting else plan(*sizes))


def test_it_serves_sizes_that_go_the_same_way():
    assert resizer(plan, 10, 101)(17, 113) == (plan(17, 113), None)


def test_whatever_needs_a_real_number_pins_it():
    for use in (int, float, hash, repr, lambda size: len(range(size)), lambda size: len([0] * size)):
        resize = resizer(lambda size, use=use: (bool(use(size)),), 5)
        assert (resize(5)[0], resize(6)[0]) == ((True,), None)
