"""The built-in suites. Each is a YAML file of workloads, which a user can print and edit."""

from pathlib import Path

from inferdyno.errors import InputError, suggest

SUITES = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}


def suite_path(name: str, folder: Path = Path()) -> Path:
    """A built-in suite's file, or else the user's own."""
    path = SUITES.get(name.lower().replace("_", "-")) or folder / Path(name).expanduser()
    if not path.is_file():
        raise InputError(f"no suite or file '{name}'; {suggest(name, SUITES)}")
    return path


def suites() -> dict[str, str]:
    """The text of each built-in suite, by name."""
    return {name: path.read_text() for name, path in SUITES.items()}
