"""Thumbnails of the images that rows stand for. Their paths come from the data."""

import base64
import io
from pathlib import Path, PurePath
from typing import Any

from PIL import Image

PIXELS = 96
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")  # Pillow decodes them by itself.
SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff")


def thumbnail(original: Any) -> str:
    """The image at this path, small and encoded anew, as a data URL. Empty for anything else."""
    if not isinstance(original, str | PurePath) or not str(original).lower().endswith(SUFFIXES):
        return ""
    content = io.BytesIO()
    try:
        if not Path(original).is_file():
            return ""
        with Image.open(Path(original), formats=FORMATS) as image:
            image.thumbnail((PIXELS, PIXELS))
            pixels = image.convert("RGB")
            Image.frombytes("RGB", pixels.size, pixels.tobytes()).save(content, "JPEG", quality=85)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return ""
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
