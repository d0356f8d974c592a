"""Checking an image, since one that a provider rejects would fail every later turn too."""

import warnings
from io import BytesIO

from swarmlog.files.errors import too_large

MOST_PIXELS = 2000
"""The longest side. Anthropic takes no more in a request with many images."""
MOST_BYTES = 2_500_000
"""Groq, the strictest, takes 4 MB of base64."""


def check_image(data: bytes, limit: int) -> None:
    from PIL import Image, UnidentifiedImageError

    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(BytesIO(data), formats=["JPEG", "PNG", "GIF", "WEBP"])
    except Image.DecompressionBombError:
        raise too_large("its pixels", limit) from None
    except UnidentifiedImageError:
        raise ValueError("the image's header is damaged") from None
    with image:
        if image.width * image.height * len(image.getbands()) > limit:
            raise too_large(f"{image.width:,} by {image.height:,} pixels", limit)
        image.draft(None, (1, 1))  # A JPEG is then decoded whole, but at an eighth of its size.
        image.load()


def smaller_copy(data: bytes) -> tuple[bytes, list[str]] | None:
    """Return an upright JPEG and notes on the changes, or None if the image needs none."""
    from PIL import ExifTags, Image, ImageOps

    with Image.open(BytesIO(data)) as opened:
        (width, height), changes = opened.size, []
        if opened.format != "MPO" and getattr(opened, "is_animated", False):
            changes.append("It is animated, and only its first frame is shown.")
        if max(width, height) > MOST_PIXELS:
            changes.append(f"It is scaled down from {width:,} by {height:,} pixels.")
        is_turned = opened.getexif().get(ExifTags.Base.Orientation, 1) != 1
        if not (changes or is_turned or len(data) > MOST_BYTES):
            return None
        opened.draft(None, (MOST_PIXELS, MOST_PIXELS))
        image = ImageOps.exif_transpose(opened)
    if image.mode.startswith("I"):  # Sixteen bits of grey would all be clipped to white.
        image = image.point(lambda value: value / 256)
    image = image.convert("RGBA")
    image.thumbnail((MOST_PIXELS, MOST_PIXELS))
    page = Image.new("RGB", image.size, "white")
    page.paste(image, mask=image)
    for quality in (88, 70, 40):
        page.save(jpeg := BytesIO(), "JPEG", quality=quality)
        if jpeg.tell() <= MOST_BYTES:
            break
    return jpeg.getvalue(), changes
