"""Placeholders for the values of a graph model. Calling a layer on symbols gives a symbol."""

import itertools
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

_DECLARATION_COUNTER = itertools.count()


class Symbol:
    """The output of ``layer`` for ``inputs``. It holds no data."""

    def __init__(self, layer: Any, inputs: Sequence["Symbol"]) -> None:
        self.layer = layer
        self.inputs = tuple(inputs)
        self.declaration_index = next(_DECLARATION_COUNTER)

    def __repr__(self) -> str:
        return f"<output of {self.layer!r}>"


class Input(Symbol):
    """An input of a ``Graph``. Its shape comes from the dataset.

    columns  the names or indices of the table columns that it receives; by default, all features
    """

    def __init__(self, *, columns: str | Iterable[str | int] | None = None) -> None:
        super().__init__(None, ())
        self.columns: list[str | int] | None = None
        if isinstance(columns, str):
            self.columns = [columns]
        elif columns is not None:
            self.columns = [_check_column(column) for column in columns]
        if self.columns == []:
            raise ValueError("Input got an empty list of columns. Name at least one, or leave out columns=.")

    def __repr__(self) -> str:
        if self.columns is None:
            return "Input()"
        return f"Input(columns={self.columns!r})"


def _check_column(column: Any) -> str | int:
    if isinstance(column, str):
        return str(column)
    if isinstance(column, Integral) and not isinstance(column, bool):
        return int(column)
    raise TypeError(f"Each item of Input's columns must be a name or an index; got {column!r}.")


def sort_topologically(output: Symbol) -> list[Symbol]:
    """Return ``output`` and every symbol that it depends on. A symbol is declared after its inputs."""
    visited = {output}
    pending = [output]
    while pending:
        for symbol in pending.pop().inputs:
            if symbol not in visited:
                visited.add(symbol)
                pending.append(symbol)
    return sorted(visited, key=lambda symbol: symbol.declaration_index)
