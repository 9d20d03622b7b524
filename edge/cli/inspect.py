"""The `inspect` command."""

from pathlib import Path
from typing import Annotated

import typer

from edge.cli.output import JsonOption, print_notice, print_rows, track_progress

app = typer.Typer()


@app.command("inspect")
def inspect_images(
    images: Annotated[list[Path], typer.Argument(help="Image files of a hand.")],
    out: Annotated[
        Path | None,
        typer.Option(help="Write images of the outline, points, regions and codes to this directory."),
    ] = None,
    blue: Annotated[bool, typer.Option("--blue", help="Of colour images, read the blue channel.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show what is detected in each image, and why it would be rejected. No site is needed.

    Example: handgate inspect blue.jpg white.jpg --out annotated
    """
    from edge.formats.images import ImageError, read_image, write_png
    from models.inspection import draw_inspection, inspect_frame

    rows: list[dict[str, object]] = []
    reserved_paths = {path.resolve() for path in images}
    for path in track_progress(images, "Inspecting"):
        try:
            inspection = inspect_frame(read_image(path, "blue" if blue else "white"))
        except ImageError as error:
            print_notice(f"handgate: {error}")
            continue
        rows.append({"image": str(path), **inspection.get_summary()})
        if out:
            output_path, suffix_number = out / f"{path.stem}.png", 1
            while output_path.resolve() in reserved_paths:
                suffix_number += 1
                output_path = out / f"{path.stem}-{suffix_number}.png"
            reserved_paths.add(output_path.resolve())
            write_png(output_path, draw_inspection(inspection))
            rows[-1]["picture"] = str(output_path)
    if rows:
        print_rows(rows, as_json)
    raise typer.Exit(len(rows) < len(images))
