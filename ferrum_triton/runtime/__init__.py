"""How a call becomes prepared launches, once for each signature."""
