"""`info`: backends, devices, versions and tables."""

import os
import platform

from ... import __version__
from ...core.jsonfile import to_text
from ...runtime.tables.sources import shipped_folder, tables, user_folder
from ..bench.contenders import CONTENDERS
from ..bench.rigs import available_rigs
from ..bench.session import installed_versions

_NEEDS = {"triton": "an NVIDIA GPU, torch and Triton", "metal": "an Apple GPU and MLX", "cpu": "NumPy"}
_VARIABLES = (
    "FERRUM_BACKEND",
    "FERRUM_BATCH_INVARIANT",
    "FERRUM_TABLES",
    "FERRUM_AUTOTUNE",
    "TRITON_INTERPRET",
    "TRITON_CACHE_DIR",
)


def info(as_json: bool) -> int:
    devices = {rig.backend: rig.device_names() for rig in available_rigs()}
    backends = [{"backend": name, "devices": devices.get(name, [])} for name in _NEEDS]
    versions = {"ferrum-triton": __version__, "python": platform.python_version()}
    versions |= installed_versions("numpy", "torch", "triton", "mlx")
    found = [
        {
            "path": str(table.path),
            "device": table.device.name,
            "entries": len(table.entries),
            "in_use": table.device.name in devices.get(table.backend, []),
        }
        for table in tables()
    ]
    folders = {"user": str(user_folder()), "shipped": str(shipped_folder())}
    environment = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
    peers = [name for name, contender in CONTENDERS.items() if contender.package and contender.installed]
    if as_json:
        facts = {"versions": versions, "backends": backends, "tables": found, "folders": folders}
        print(to_text({**facts, "peers": peers, "environment": environment}))
        return 0

    lines = [["versions", ", ".join(f"{name} {version}" for name, version in versions.items())]]
    for name, needs in _NEEDS.items():
        lines.append(
            [f"{name} backend", ", ".join(devices.get(name, [])) or f"not available: it needs {needs}"]
        )
    for table in found:
        use = "in use" if table["in_use"] else "not in use"
        lines.append(["table", f"{table['path']} ({table['device']}, {table['entries']} entries, {use})"])
    lines += [] if found else [["tables", "none; the heuristic chooses every config"]]
    lines += [[f"{name} tables", folder] for name, folder in folders.items()]
    lines += [["peers", ", ".join(peers) or "none installed"], *map(list, environment.items())]
    print("\n".join(f"{name:17} {value}" for name, value in lines))
    return 0
