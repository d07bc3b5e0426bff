"""Messages to people, through Apprise."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from connectors.errors import keep_secret
from connectors.settings import as_list


def _destination(url: str) -> str:
    import apprise

    keep_secret(url)
    if apprise.Apprise.instantiate(url) is None:
        raise ValueError("expected an Apprise URL, such as mailtos://..., slack://... or jsons://host/path")
    return url


Destinations = Annotated[list[Annotated[str, AfterValidator(_destination)]], BeforeValidator(as_list)]


def notify(url: str, title: str, body: str, *, is_fault: bool) -> bool:
    """False if it was not taken."""
    import apprise

    return bool(
        apprise.Apprise(url).notify(
            # A table can be called @everyone. A zero-width space keeps chat services from acting on that.
            re.sub(r"@(?=\S)", "@\u200b", body),
            title=title,
            notify_type=apprise.NotifyType.FAILURE if is_fault else apprise.NotifyType.SUCCESS,
            body_format=apprise.NotifyFormat.TEXT,
        )
    )
