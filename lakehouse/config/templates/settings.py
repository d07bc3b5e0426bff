"""A template's file, and a project's use of one."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from connectors.settings import Folder, Settings
from tasks.pipes.settings import NotifySettings, SourceSettings
from tasks.runtime.schedule import PipeSchedule

ParameterType = Literal["text", "integer", "number", "boolean", "date", "path", "sql", "list", "mapping", "layout"]


class Parameter(Settings):
    """A value that a template takes."""

    short = "type"

    type: ParameterType = Field(default="text", description="What kind of value it takes.")
    default: Any = Field(default=None, description="Its value if none is given.")
    optional: bool = Field(default=False, description="With no value, the setting that it stands for is left out.")
    description: str = Field(default="", description="What it is for.")


class Template(Settings):
    """A template's file: a pipe or an onboarding with `{{ placeholders }}`, and the parameters that fill them."""

    description: str = Field(default="", description="What this template is for.")
    parameters: dict[str, Parameter] = Field(default={}, description="The values that it takes, by name.")
    pipe: dict[str, Any] | None = Field(default=None, description="The pipe that each instance is made from.")
    onboarding: dict[str, Any] | None = Field(default=None, description="The onboarding that each is made from.")

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        if (self.pipe is None) == (self.onboarding is None):
            raise ValueError("expected either pipe or onboarding")
        if odd := [name for name in self.parameters if not (name.isidentifier() and name.isascii())]:
            raise ValueError(f"expected parameters with names of letters, digits and _, which {odd[0]} is not")
        return self


class TemplateUse(Settings):
    """An entry of the project file that names a template, and gives the values for its instances."""

    template: Folder = Field(description="A template's file.")
    values: dict[str, Any] = Field(default_factory=dict, alias="with", description="Values for its parameters.")
    for_each: SourceSettings | None = Field(
        default=None, description="A file, table or query. Each row makes an instance, with its columns as values."
    )
    name_by: str | None = Field(default=None, description="The column that names instances. By default the first.")


class PipeUse(TemplateUse):
    """A pipe's use of a template. The settings here come before the template's own."""

    description: str = Field(default="", description="What these pipes are for.")
    schedule: PipeSchedule | None = Field(default=None, description="When the daemon runs each instance.")
    notify: NotifySettings | None = Field(default=None, description="Who is told when an instance's run ends.")
    unattended: bool = Field(default=False, description="Lets the daemon move or purge without asking.")
