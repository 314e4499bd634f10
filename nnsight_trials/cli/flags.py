"""A flag for each setting. Values pass through as typed, so flags, files and Python share one validation."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from ..settings import Setup, flag
from ..settings.fields import WHAT, about
from ..settings.keywords import in_order, preset_text


def with_settings(kind: type[Setup]) -> Callable[[Any], Any]:
    """Show typer a flag for each of `kind`'s settings, in place of the command's `**settings`."""

    def decorate(command: Any) -> Any:
        own = list(inspect.signature(command).parameters.values())[:-1]
        preset = parameter("preset", str, typer.Option(help=preset_text(kind), rich_help_panel=WHAT))
        added = [preset, *(setting(kind, name) for name in in_order(kind))]
        command.__signature__ = inspect.Signature([*own, *added])
        command.__annotations__ = {one.name: one.annotation for one in (*own, *added)}
        return command

    return decorate


def setting(kind: type[Setup], name: str) -> inspect.Parameter:
    note = about(kind, name)
    text, default = note.text + " Repeatable." * note.repeats, kind.shown_default(name) or False
    names = dict.fromkeys([flag(name, kind), flag(name)])
    option = typer.Option(*names, help=text, rich_help_panel=note.panel, show_default=default)
    return parameter(name, bool if note.hint == "bool" else list[str] if note.repeats else str, option)


def parameter(name: str, value: Any, option: Any) -> inspect.Parameter:
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[value | None, option]
    )
