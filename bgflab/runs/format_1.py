"""The migration from format 1, which is done on reading and leaves the files as they are.

Format 1 has no checksums and no traces, and keeps a run's measurements inside its record.
"""

from typing import Any

_RENAMED = {"study": "first_study", "scale": "first_scale"}


def wrote(header: dict[str, Any]) -> bool:
    return header["format"] == 1 and "checksum" not in header


def upgraded(record: dict[str, Any]) -> dict[str, Any]:
    """With None for what format 1 did not record."""
    if not wrote(record):
        return record
    renamed = {_RENAMED.get(key, key): value for key, value in record.items()}
    provenance = record["provenance"] | {"kernels": record["provenance"].get("kernels")}
    return {"own_settings": [], "short_loss": None} | renamed | {"provenance": provenance}
