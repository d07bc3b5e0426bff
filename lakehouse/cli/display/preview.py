"""What `prepare` would select."""

from lakehouse.config.preview import Preview
from lakehouse.terminal.output import console, grid, say


def show_preview(preview: Preview) -> None:
    rows: list[tuple[str, ...]] = [
        (each.name, each.rule, "cdc" if each.method == "cdc" else "reload", each.reason, each.table)
        for each in preview.datasets
    ]
    rows += [(each.name, each.rule, "not selected", "", "") for each in preview.excluded]
    console.print(grid(["Dataset", "Rule", "Method", "Why", "Table"], rows, ["Table"]), "")
    protected = [
        (each.name, column, f"{method}, which follows {each.follows[column]}" if column in each.follows else method)
        for each in preview.datasets
        for column, method in each.protected.items()
    ]
    if protected:
        console.print(grid(["Dataset", "Protected column", "By"], protected), "")
    tasks = [(each.name, each.kind.replace("_", " "), len(each.datasets)) for each in preview.tasks]
    console.print(grid(["Task", "Does", "Datasets"], tasks))
    for warning in (*preview.warnings, *(each.error for each in preview.datasets if each.error)):
        say(warning, "yellow")
