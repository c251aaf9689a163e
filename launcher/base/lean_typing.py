"""The names from `typing` that a launch needs. Importing it and making its named tuples would add a sixth to a launch."""

__all__ = ["TYPE_CHECKING", "Any", "Literal", "NamedTuple", "NoReturn", "TypeVar", "get_args"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Literal, NamedTuple, NoReturn, TypeVar, get_args
else:
    from operator import itemgetter

    Any = NoReturn = object
    TypeVar, get_args = str, tuple

    class Literal(tuple):
        __class_getitem__ = classmethod(tuple.__new__)
        __or__ = __ror__ = lambda *_: object

    class NamedTuple(tuple):
        def __init_subclass__(cls) -> None:
            cls._fields = tuple(cls.__annotations__)
            cls._field_defaults = {name: vars(cls)[name] for name in cls._fields if name in vars(cls)}
            for index, name in enumerate(cls._fields):
                setattr(cls, name, property(itemgetter(index)))

        def __new__(cls, *values: Any, **named: Any) -> "NamedTuple":
            rest = cls._fields[len(values) :]
            values += tuple([named.pop(name) if name in named else cls._field_defaults[name] for name in rest])
            if named or len(values) != len(cls._fields):
                raise TypeError(f"{cls.__name__} has the fields {cls._fields}")
            return tuple.__new__(cls, values)

        def _asdict(self) -> dict[str, Any]:
            return dict(zip(self._fields, self, strict=True))

        def _replace(self, **changes: Any) -> "NamedTuple":
            values = tuple(map(changes.pop, self._fields, self))
            return type(self)(*values, **changes)
