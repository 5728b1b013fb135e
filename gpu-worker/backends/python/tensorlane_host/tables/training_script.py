"""Stands for the script or notebook that saved a pickle, which names its classes and functions as those of `__main__`.

They are taken from the Python files beside the pickle. Only the statements that they depend on are run, since the rest
of such a file may train the model again.
"""

from __future__ import annotations

import ast
import re
import symtable
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from ..model import Failure


class TrainingScript(ModuleType):
    def __init__(self, pickle: Path) -> None:
        super().__init__("__main__")
        self.__pickle = pickle
        self.__done: set[tuple[Path, int, int]] = set()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        scripts = {file: statements_of(file) for file in sorted(self.__pickle.parent.glob("*.py"))}
        files = [file for file, body in scripts.items() if any(getattr(each, "name", "") == name for each in body)]
        if len(files) != 1:
            found = (
                " and ".join(file.name for file in files) + " each define it. Keep one"
                if files
                else "Add a .py file that defines it"
            )
            raise Failure(
                "precondition",
                f'{self.__pickle.name} needs "{name}" from the script that saved it. {found} beside the model.',
            )
        for statement in needed_by(name, scripts[files[0]]):
            place = (files[0], statement.lineno, statement.col_offset)
            if place not in self.__done:
                self.__done.add(place)
                exec(compile(ast.Module([statement], []), files[0], "exec"), vars(self))  # noqa: S102
        return vars(self)[name]


def statements_of(file: Path) -> list[ast.stmt]:
    """The top level of a file, without its `if __name__ == "__main__"`."""
    body = ast.parse(file.read_bytes(), str(file)).body
    return [each for each in body if not (isinstance(each, ast.If) and "__name__" in ast.unparse(each.test))]


def needed_by(name: str, body: list[ast.stmt]) -> list[ast.stmt]:
    """The statements that define or change a name, and in turn the names that those use."""
    uses = [list(globals_of(symtable.symtable(ast.unparse(each), "", "exec"))) for each in body]
    imported = {symbol.get_name() for symbols in uses for symbol in symbols if symbol.is_imported()}
    sets = [
        {symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()}
        | (changed_by(statement) - imported)
        for statement, symbols in zip(body, uses)
    ]
    names = {name}
    # What `import *` defines cannot be seen, so it is always run.
    chosen = {at for at, each in enumerate(body) if isinstance(each, ast.ImportFrom) and each.names[0].name == "*"}
    while more := {at for at, each in enumerate(sets) if each & names} - chosen:
        chosen |= more
        names |= {symbol.get_name() for at in more for symbol in uses[at] if symbol.is_referenced()}
    return [body[at] for at in sorted(chosen)]


def globals_of(table: symtable.SymbolTable) -> Iterator[symtable.Symbol]:
    yield from (symbol for symbol in table.get_symbols() if symbol.is_global() or table.get_type() == "module")
    for child in table.get_children():
        yield from globals_of(child)


def changed_by(statement: ast.stmt) -> set[str]:
    """The names whose values a statement changes in place, as `SIZES["XL"] = 4` and `WORDS.add("the")` do."""
    if isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
        return set()
    targets: list[ast.AST] = []
    for node in ast.walk(statement):
        if isinstance(node, (ast.Subscript, ast.Attribute)) and not isinstance(node.ctx, ast.Load):
            targets.append(node.value)
        elif (
            isinstance(node, ast.Expr)
            and isinstance(node.value, ast.Call)
            and isinstance(node.value.func, ast.Attribute)
        ):
            targets.append(node.value.func.value)
    return {match[0] for target in targets if (match := re.match(r"\w+(?=$|[.\[])", ast.unparse(target)))}
