"""The files that a path, a folder or a glob names."""

from pathlib import Path, PurePath

from engine.errors import UserError, did_you_mean

_BAR_FILES = (".csv", ".tsv", ".json", ".jsonl", ".parquet", ".feather", ".gz", ".zip", ".bz2", ".xz")


def find_files(path: Path) -> list[Path]:
    path = path.expanduser()
    try:
        # The part that exists is taken literally, since real folders have brackets in their names.
        root = next((parent for parent in (path, *path.parents) if parent.exists()), Path())
        if root == path and path.is_file():
            return [path]
        if root == path and not path.is_dir():
            raise ValueError("it is not a regular file; save the bars to one")
        pattern = "*" if root == path else str(path.relative_to(root))
        matches = {str(match): match for match in root.glob(pattern) if match.is_file()}
    except (OSError, ValueError) as error:
        raise UserError(f"{path}: {getattr(error, 'strerror', error)}") from None
    if found := bar_files(sorted(matches)):
        return [matches[name] for name in found]
    if root == path or any(mark in pattern for mark in "*?["):
        raise UserError(f"{path}: no file matches")
    neighbours = bar_files([file.name for file in root.glob("*")]) if root == path.parent else []
    hint = did_you_mean(path.name, neighbours)
    raise UserError(f"{path}: no such file" + (f"; {hint}" if hint.startswith("did") else ""))


def bar_files(names: list[str]) -> list[str]:
    """Without the checksums, read-mes and hidden files that come with downloads."""
    visible = [name for name in names if not PurePath(name).name.startswith((".", "~$"))]
    likely = [name for name in visible if name.lower().endswith(_BAR_FILES)]
    return likely or [name for name in visible if not name.lower().endswith((".checksum", ".md", ".pdf"))]
