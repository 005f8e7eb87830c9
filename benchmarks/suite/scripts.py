"""Finds and runs the benchmarks in the other folders."""

import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parents[1]


def find_scripts(folder: Path = FOLDER) -> list[str]:
    """The modules, one folder down, that can be run with `python -m`."""
    return [
        ".".join(path.relative_to(folder.parent).with_suffix("").parts)
        for path in sorted([*folder.glob("*/*.py"), *folder.glob("*/*/__main__.py")])
        if path.name == "__main__.py" or '\nif __name__ == "__main__":' in path.read_text(encoding="utf-8")
    ]


def run_scripts(environment: dict[str, str] | None = None, folder: Path = FOLDER) -> list[str]:
    """Run each with its defaults. Returns those that failed."""
    failed = []
    for module in find_scripts(folder):
        print(f"\npython -m {module}", flush=True)
        if subprocess.run([sys.executable, "-m", module], cwd=folder.parent, env=environment).returncode:
            failed.append(module)
    return failed
