"""A script that downloads a hub model, or hashes a local one, and writes what it found as JSON.

It is a process of its own so that it has the engine's variables, and ends at once on Ctrl-C.
"""

import argparse
import hashlib
import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

# Many repositories hold the same weights several times over. The first form found will do.
_WEIGHT_FORMS = ("*.safetensors", "*.bin", "*.pt")
_OTHER_FORMS = ("*.pth", "*.gguf", "*.onnx", "*.h5", "*.msgpack", "*.ot", "*.tflite", "*.litertlm")
_SUBFOLDERS = "*/*"
# Mistral publishes its own layout beside the usual one.
_SECOND_COPY = "consolidated*"


def download(name: str, revision: str | None, with_weights: bool) -> dict[str, str]:
    from huggingface_hub import snapshot_download

    heavy = [_SUBFOLDERS, *_WEIGHT_FORMS, *_OTHER_FORMS]
    folder = Path(snapshot_download(name, revision=revision, ignore_patterns=heavy))
    for ignored, form in product(
        (_SECOND_COPY, _SUBFOLDERS), _WEIGHT_FORMS if with_weights else ()
    ):
        snapshot_download(
            name, revision=folder.name, allow_patterns=form, ignore_patterns=[_SUBFOLDERS, ignored]
        )
        if any(folder.glob(form)):
            break
    return {"folder": str(folder), "revision": folder.name}


def files_of(path: Path) -> list[Path]:
    if path.is_dir():
        return sorted(each for each in path.glob("[!.]*") if each.is_file())
    # llama.cpp is given the first part of a split file, and finds the others.
    if split := re.fullmatch(r"(.*)-00001-of-(\d{5})\.gguf", path.name):
        numbers = range(1, int(split[2]) + 1)
        return [path.with_name(f"{split[1]}-{n:05d}-of-{split[2]}.gguf") for n in numbers]
    return [path]


def digest(path: Path) -> dict[str, str]:
    """Of several files, it is what `sha256sum FILES | sha256sum` gives."""
    files = files_of(path)
    with ThreadPoolExecutor() as threads:
        digests = list(threads.map(_digest_of_file, files))
    if files == [path]:
        return {"sha256": digests[0]}
    listing = "".join(f"{own}  {file.name}\n" for own, file in zip(digests, files, strict=True))
    return {"sha256": hashlib.sha256(listing.encode()).hexdigest()}


def _digest_of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("result", type=Path)
    parser.add_argument("model")
    parser.add_argument("--revision")
    parser.add_argument("--no-weights", action="store_true")
    options = parser.parse_args()
    try:
        if Path(options.model).is_absolute():
            found = digest(Path(options.model))
        else:
            found = download(options.model, options.revision, not options.no_weights)
    except (OSError, ValueError) as error:
        sys.exit(f"{options.model}: {error}")
    options.result.write_text(json.dumps(found))


if __name__ == "__main__":
    main()
