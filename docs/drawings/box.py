"""Draw box.svg to scale. Lengths are internal dimensions in millimetres, and one SVG unit is 1 mm."""

from pathlib import Path

from edge.domain.settings.box import CameraSettings

LENGTH, WIDTH, HEIGHT = 400, 300, 400
PALM_DISTANCE = CameraSettings().focus_mm  # The height of the palm above the lens and the LEDs.
BANK_OFFSET = 130  # The distance from the lens to each LED bank.
VIEW_SIZE = (320, 240)  # The camera's field of view at the palm.
OPENING_SIZE, SILL_HEIGHT = (200, 80), 300
PATCH_SIZE, PATCH_GAP = 25, 15
LED_DIAMETER, LED_PITCH = 20, 25
HEAT_SINK_SIZE = (250, 30, 3)

WALL_STYLE = 'fill="none" stroke="black" stroke-width="3"'
THIN_STYLE = 'fill="none" stroke="#444" stroke-width="0.8"'
DASHED_STYLE = f'{THIN_STYLE} stroke-dasharray="6 4"'
SKIN_STYLE, WHITE_STYLE, BLUE_STYLE, INFRARED_STYLE, DARK_STYLE, GREY_STYLE = (
    f'fill="{colour}" stroke="#444"'
    for colour in ("#ecc9ad", "#fff3b0", "#4d7cff", "#8b1a1a", "#333", "#999")
)


def draw_rectangle(x, y, width, height, style):
    return f'<rect x="{x}" y="{y}" width="{width}" height="{height}" {style}/>'


def draw_circle(x, y, diameter, style):
    return f'<circle cx="{x}" cy="{y}" r="{diameter / 2}" {style}/>'


def draw_line(style, *points):
    return f'<polyline points="{" ".join(f"{x},{y}" for x, y in points)}" {style}/>'


def draw_text(x, y, text, anchor="middle", font_size=14):
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" font-size="{font_size}">{text}</text>'


def draw_width_dimension(x1, x2, y):
    line = draw_line(THIN_STYLE, (x1, y - 5), (x1, y + 5), (x1, y), (x2, y), (x2, y - 5), (x2, y + 5))
    return line + draw_text((x1 + x2) / 2, y - 5, f"{x2 - x1:g}")


def draw_height_dimension(x, y1, y2):
    line = draw_line(THIN_STYLE, (x - 5, y1), (x + 5, y1), (x, y1), (x, y2), (x - 5, y2), (x + 5, y2))
    return line + draw_text(x + 6, (y1 + y2) / 2 + 5, f"{y2 - y1:g}", "start")


def draw_elevation(title, width, view_width):
    """Yield the SVG elements common to the side and front views, under the heading `title`.

    `width` is the box's width, and `view_width` is the field of view at the palm, both in millimetres. The
    box's floor is level with the lens.
    """
    centre_x, palm_y = width / 2, HEIGHT - PALM_DISTANCE
    yield draw_text(0, -45, title, "start", 18)
    yield draw_rectangle(0, 0, width, HEIGHT, WALL_STYLE)
    yield draw_line(
        DASHED_STYLE,
        (centre_x - view_width / 2, palm_y),
        (centre_x, HEIGHT),
        (centre_x + view_width / 2, palm_y),
    )
    yield draw_rectangle(centre_x - 12, HEIGHT, 24, 12, DARK_STYLE)
    yield draw_text(centre_x, HEIGHT + 28, "Camera")
    yield draw_width_dimension(0, width, -15)


def draw_side_view():
    yield from draw_elevation("From the side", LENGTH, VIEW_SIZE[0])
    palm_y, top = HEIGHT - PALM_DISTANCE, HEIGHT - SILL_HEIGHT - OPENING_SIZE[1]
    yield draw_rectangle(LENGTH - 3, top, 6, OPENING_SIZE[1], 'fill="white"')
    yield draw_line(WALL_STYLE, (LENGTH, top), (LENGTH + 60, top))
    yield draw_text(LENGTH + 30, top - 7, "Hood")
    yield draw_rectangle(95, palm_y - 25, 365, 25, f'rx="12" {SKIN_STYLE}')
    yield draw_text(250, palm_y - 8, "Hand, palm down")
    yield draw_rectangle(PATCH_GAP, 1, PATCH_SIZE, 5, GREY_STYLE)
    yield draw_width_dimension((LENGTH - VIEW_SIZE[0]) / 2, (LENGTH + VIEW_SIZE[0]) / 2, palm_y + 25)
    yield draw_line(THIN_STYLE, (LENGTH / 2 - 35, HEIGHT - 15), (LENGTH / 2 + 35, HEIGHT - 15))
    yield draw_text(LENGTH / 2 + 42, HEIGHT - 12, "Window, on a collar", "start")
    yield draw_height_dimension(LENGTH + 20, palm_y, HEIGHT)
    yield draw_height_dimension(-45, 0, HEIGHT)


def draw_front_view():
    yield from draw_elevation("From the front", WIDTH, VIEW_SIZE[1])
    left, top = (WIDTH - OPENING_SIZE[0]) / 2, HEIGHT - SILL_HEIGHT - OPENING_SIZE[1]
    yield draw_rectangle(left, top, *OPENING_SIZE, THIN_STYLE)
    yield draw_text(WIDTH / 2, top + 22, "Opening")
    yield draw_rectangle(WIDTH / 2 - 50, HEIGHT - PALM_DISTANCE - 25, 100, 25, f'rx="12" {SKIN_STYLE}')
    yield draw_width_dimension(left, left + OPENING_SIZE[0], HEIGHT - SILL_HEIGHT + 25)
    yield draw_height_dimension(WIDTH + 20, top, HEIGHT - SILL_HEIGHT)
    yield draw_height_dimension(WIDTH + 20, HEIGHT - SILL_HEIGHT, HEIGHT)
    for x, name in ((WIDTH / 2 - BANK_OFFSET, "First bank"), (WIDTH / 2 + BANK_OFFSET, "Second bank")):
        yield draw_rectangle(x - LED_DIAMETER / 2, HEIGHT - 8, LED_DIAMETER, 8, WHITE_STYLE)
        yield draw_line(THIN_STYLE, (x - 18, HEIGHT - 20), (x + 18, HEIGHT - 20))
        yield draw_text(x, HEIGHT + 28, name)
    yield draw_text(8, HEIGHT - 27, "Diffuser", "start")
    yield draw_width_dimension(WIDTH / 2 - BANK_OFFSET, WIDTH / 2, HEIGHT + 55)
    yield draw_width_dimension(WIDTH / 2, WIDTH / 2 + BANK_OFFSET, HEIGHT + 55)


def draw_top_view():
    x, y = LENGTH / 2, WIDTH / 2
    yield draw_text(0, -20, "From above", "start", 18)
    yield draw_rectangle(0, 0, LENGTH, WIDTH, WALL_STYLE)
    yield draw_rectangle(LENGTH - 3, y - OPENING_SIZE[0] / 2, 6, OPENING_SIZE[0], 'fill="white"')
    yield draw_rectangle(x - VIEW_SIZE[0] / 2, y - VIEW_SIZE[1] / 2, *VIEW_SIZE, DASHED_STYLE)
    yield draw_text(x, y + 70, f"The view at the palm: {VIEW_SIZE[0]} x {VIEW_SIZE[1]}")
    yield draw_rectangle(x - 12, y - 12, 24, 24, DARK_STYLE)
    yield draw_text(LENGTH + 10, y + 5, "← The hand comes in here", "start")
    yield draw_rectangle(PATCH_GAP, PATCH_GAP, PATCH_SIZE, PATCH_SIZE, GREY_STYLE)
    yield draw_text(PATCH_GAP + PATCH_SIZE + 6, 60, "Grey patch, on the lid", "start")
    for bank_y in (y - BANK_OFFSET, y + BANK_OFFSET):
        bar_length, bar_width, _ = HEAT_SINK_SIZE
        yield draw_rectangle(x - bar_length / 2, bank_y - bar_width / 2, bar_length, bar_width, THIN_STYLE)
        for index, style in enumerate((WHITE_STYLE, INFRARED_STYLE, WHITE_STYLE, BLUE_STYLE, WHITE_STYLE)):
            yield draw_circle(x + (index - 2) * LED_PITCH, bank_y, LED_DIAMETER, style)
    yield draw_height_dimension(x + 75, y - BANK_OFFSET, y)
    yield draw_height_dimension(-45, 0, WIDTH)


def draw_notes():
    lines = (
        "Inside sizes, in millimetres.",
        "The camera sees the whole lid.",
        "Each bank has three white LEDs, one blue and",
        f"one infrared, {LED_PITCH} apart, under one diffuser,",
        "on an aluminium bar of {} x {} x {}.".format(*HEAT_SINK_SIZE),
        f"The grey patch is {PATCH_SIZE} square, and",
        f"{PATCH_GAP} from each wall. All else is black.",
    )
    for row, text in enumerate(lines):
        yield draw_text(0, 20 * row, text, "start")


def render_svg():
    views = (
        (70, 80, draw_side_view),
        (620, 80, draw_front_view),
        (70, 610, draw_top_view),
        (620, 810, draw_notes),
    )
    groups = [
        f'<g transform="translate({x} {y})">\n' + "\n".join(draw_view()) + "\n</g>"
        for x, y, draw_view in views
    ]
    header = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 1000 940" font-family="sans-serif">'
    return "\n".join([header, draw_rectangle(0, 0, 1000, 940, 'fill="white"'), *groups, "</svg>\n"])


if __name__ == "__main__":
    Path(__file__).with_suffix(".svg").write_text(render_svg(), "utf-8")
