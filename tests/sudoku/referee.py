"""The rules of Sudoku by brute force, sharing no code with the package."""


def house(size, kind, row, column):
    """Cells are (row, column), counted from 1."""
    width = size // 2
    same = {
        "row": lambda r, c: r == row,
        "column": lambda r, c: c == column,
        "box": lambda r, c: ((r - 1) // 2, (c - 1) // width) == ((row - 1) // 2, (column - 1) // width),
    }[kind]
    return [(r, c) for r in range(1, size + 1) for c in range(1, size + 1) if same(r, c)]


def as_cells(board):
    return {(r, c): int(digit) for r, row in enumerate(board, 1) for c, digit in enumerate(row, 1)}


def can_contain(cells, size, cell, digit):
    peers = (each for kind in ("row", "column", "box") for each in house(size, kind, *cell))
    return cells[cell] == 0 and all(cells[each] != digit for each in peers)


def solutions(cells, size):
    options = {
        cell: [digit for digit in range(1, size + 1) if can_contain(cells, size, cell, digit)]
        for cell in cells
        if not cells[cell]
    }
    if not options:
        return [cells]
    cell = min(options, key=lambda each: len(options[each]))
    return [found for digit in options[cell] for found in solutions(cells | {cell: digit}, size)]


def right_text(cells, size, words):
    """The whole text for the prompt in `words`."""

    def line(cell, flag):
        return f"row {cell[0]} column {cell[1]} {'yes' if flag else 'no'}"

    if words[1] == "digit":
        asked = [(int(words[i + 1]), int(words[i + 3])) for i, word in enumerate(words) if word == "row"]
        lines = [line(cell, can_contain(cells, size, cell, int(words[2]))) for cell in asked]
        return " ".join([f"<sos> digit {words[2]} can_contain", *lines, "<eos>"])
    skill, goal, kind, digit = words[1], (int(words[4]), int(words[6])), words[8], int(words[10])
    others = [cell for cell in house(size, kind, *goal) if cell != goal]
    if skill == "full_house":
        check, flags = "is_filled", [cells[cell] not in (0, digit) for cell in others]
    else:
        check, flags = "can_contain", [can_contain(cells, size, cell, digit) for cell in others]
    answer = "yes" if (all(flags) if skill == "full_house" else not any(flags)) else "no"
    prompt = f"<sos> {skill} goal_cell row {goal[0]} column {goal[1]} house_type {kind} digit {digit} {check}"
    return " ".join([prompt, *map(line, others, flags), f"solution {answer} {digit} <eos>"])
