"""Toucan converts models to verified TFLite files. Only the names listed here are public."""

from converter.api import ConversionWarning, convert, validate
from schemas.diagnostics import ConversionError, InputError, UnsupportedError, VerificationError

__all__ = [
    "ConversionError",
    "ConversionWarning",
    "InputError",
    "UnsupportedError",
    "VerificationError",
    "convert",
    "validate",
]
