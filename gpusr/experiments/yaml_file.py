"""Read a YAML file safely, and remember the line of each key for error messages."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import yaml

from gpusr.errors import InputError

MAX_NODES = 100_000
Place = Sequence[str | int]
_MERGE = "tag:yaml.org,2002:merge"


class _TextLoader(yaml.SafeLoader):
    """This loader leaves scalars as text for the schema to convert.

    YAML's own guesses would make text of 1e-3, and a number, a date or False of a column named
    007, 2020-01-01 or no.
    """

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]


_TextLoader.add_implicit_resolver(
    "tag:yaml.org,2002:null", re.compile("^(~|null|Null|NULL|)$"), ["~", "n", "N", ""]
)
_TextLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\.(inf|Inf|INF)$"), [*"-+."]
)
_TextLoader.add_implicit_resolver(_MERGE, re.compile("^<<$"), ["<"])


class YamlFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            loader = _TextLoader(path.read_bytes())
            self._root = loader.get_single_node()
            if self._root is None:
                raise InputError(f"{path}: it is empty")
            self._check_nodes(self._root)
            self.content: Any = loader.construct_document(self._root)
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark
            cause = ", ".join(filter(None, [error.context, error.problem]))
            if start := error.context_mark:
                cause = cause.replace(",", f" from line {start.line + 1},", 1)
            hint = ". Indent with spaces, not tabs" if r"'\t'" in cause else ""
            if mark and "\xa0" in (mark.buffer or ""):
                hint += ". The file has no-break spaces: replace them with plain ones"
            raise self._error_at(mark.line if mark else 0, cause + hint) from None
        except yaml.reader.ReaderError as error:
            raise InputError(f"{path}: it is not UTF-8 text ({error.reason})") from None
        except RecursionError:
            raise InputError(f"{path}: it is nested too deeply") from None
        except InputError:
            raise
        except (ValueError, LookupError, AttributeError) as error:
            raise InputError(f"{path}: a value does not match its !!tag ({error})") from None

    def _check_nodes(self, root: yaml.Node) -> None:
        """Refuse repeated keys, and aliases that expand without bound, before building values."""
        pending, seen = [root], 1
        while pending:
            node = pending.pop()
            children = node.value if isinstance(node, yaml.SequenceNode) else []
            if isinstance(node, yaml.MappingNode):
                children = [part for pair in node.value for part in pair]
                lines: dict[str, int] = {}
                for key in children[::2]:
                    if not isinstance(key, yaml.ScalarNode):
                        raise self._error_at(key.start_mark.line, "a key must be plain text")
                    if key.value in lines:
                        raise self._error_at(
                            key.start_mark.line,
                            f"duplicate key {key.value!r}, first given on line {lines[key.value]}",
                        )
                    lines[key.value] = key.start_mark.line + 1
            seen += len(children)
            if seen > MAX_NODES:
                raise InputError(
                    f"{self.path}: with its aliases expanded, it has more than "
                    f"{MAX_NODES:,} keys and values"
                )
            pending += children

    def _error_at(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {line + 1}: {problem}")

    def error(self, place: Place, problem: object) -> InputError:
        """Return an error that names the file, the line and the key."""
        node: Any = self._root
        line, name = node.start_mark.line, ""
        for step in place:
            name += f"[{step}]" if isinstance(step, int) else f".{step}"
            if isinstance(node, yaml.MappingNode):
                key, node = {key.value: (key, value) for key, value in node.value}.get(
                    step, (None, None)
                )
                line = key.start_mark.line if key else line
            elif isinstance(node, yaml.SequenceNode) and step in range(len(node.value)):
                node = node.value[int(step)]
                line = node.start_mark.line
        return self._error_at(
            line, f"{name.removeprefix('.')}: {problem}" if name else str(problem)
        )
