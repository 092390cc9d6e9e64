"""Bracketed expressions mod 5: drawing and evaluating them, both without recursion."""

import numpy as np

from bgflab.tasks.base import Tokens

MODULUS = 5
DIGITS = "01234"
_SHORTEST_COMPOUND = 5


class MalformedExpression(ValueError):
    pass


def draw_expressions(
    rng: np.random.Generator, batch_size: int, length: int, symbols: str
) -> tuple[Tokens, Tokens]:
    """Random expressions (B, length) in the tokens of `symbols`, and their values (B,).

    Lengths 1 to 4 are `d`, `-d`, `(d)` and `(-d)`; a longer one is `(` left, operator, right `)`. All the
    batch's syntax trees grow together, one level per pass.
    """
    plus, minus, opening, closing = (symbols.index(symbol) for symbol in "+-()")
    operator_count = 3 if "*" in symbols else 2
    tokens = np.empty(batch_size * length, dtype=np.int64)
    starts, sizes = np.arange(batch_size) * length, np.full(batch_size, length)
    levels = []
    while starts.size:
        compound = np.flatnonzero(sizes >= _SHORTEST_COMPOUND)
        start, size = starts[compound], sizes[compound]
        left_size = rng.integers(1, size - 3)
        operators = rng.integers(operator_count, size=compound.size)
        tokens[start + 1 + left_size] = plus + operators
        levels.append((starts, sizes, compound, operators))
        starts = np.concatenate([start + 1, start + 2 + left_size])
        sizes = np.concatenate([left_size, size - 3 - left_size])

    starts, sizes = (np.concatenate([level[part] for level in levels]) for part in (0, 1))
    bracketed, atom = sizes >= 3, sizes < _SHORTEST_COMPOUND
    negated = atom & (sizes % 2 == 0)
    digits = rng.integers(MODULUS, size=starts.size)
    tokens[starts[bracketed]] = opening
    tokens[(starts + sizes - 1)[bracketed]] = closing
    tokens[(starts + bracketed)[negated]] = minus
    tokens[(starts + bracketed + negated)[atom]] = digits[atom]

    level_ends = np.cumsum([level[0].size for level in levels])
    level_values = np.split(np.where(negated, -digits, digits) % MODULUS, level_ends[:-1])
    for depth in reversed(range(len(levels) - 1)):
        _, _, compound, operators = levels[depth]
        left, right = level_values[depth + 1].reshape(2, -1)
        level_values[depth][compound] = operators.choose([left + right, left - right, left * right]) % MODULUS
    return tokens.reshape(batch_size, length), level_values[0]


def value_of(expression: str, x: int | None = None) -> int:
    """The value mod 5 of any expression in digits, `+`, `-`, `*`, brackets and, if given, `x`."""
    enclosing: list[tuple[int, int]] = []
    # The value so far is total + term: finished terms, and the product still being built.
    total, term, wants_operand = 0, 1, True
    for position, symbol in enumerate(expression, start=1):
        if wants_operand and symbol in DIGITS:
            term, wants_operand = term * int(symbol) % MODULUS, False
        elif wants_operand and symbol == "x" and x is not None:
            term, wants_operand = term * x % MODULUS, False
        elif wants_operand and symbol == "-":
            term = -term
        elif wants_operand and symbol == "(":
            enclosing.append((total, term))
            total, term = 0, 1
        elif not wants_operand and symbol in "+-":
            total, term, wants_operand = total + term, 1 if symbol == "+" else -1, True
        elif not wants_operand and symbol == "*":
            wants_operand = True
        elif not wants_operand and symbol == ")" and enclosing:
            inner = total + term
            total, term = enclosing.pop()
            term = term * inner % MODULUS
        else:
            raise MalformedExpression(f"unexpected {symbol!r} at position {position}")
    if wants_operand:
        raise MalformedExpression("it ends where a number should follow")
    if enclosing:
        raise MalformedExpression("a bracket is never closed")
    return (total + term) % MODULUS
