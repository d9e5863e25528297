"""Stands in for `docker`: a container is a local process, and its state a file in DOCKER_STATE."""

import json
import os
import signal
import sys
import uuid
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

STATE = Path(os.environ["DOCKER_STATE"])


def run(arguments):
    flags = [
        each.partition("=")[::2] for each in takewhile(lambda a: a.startswith("--"), arguments)
    ]
    _, *rest = arguments[len(flags) :]
    options, name = dict(flags), uuid.uuid4().hex
    host, port, _ = options["--publish"].split(":")
    env = {"PATH": os.environ["PATH"]}
    for variable, given, value in (text.partition("=") for flag, text in flags if flag == "--env"):
        env |= {variable: value} if given else {variable: os.environ.get(variable, "")}
    labels = [value for flag, value in flags if flag == "--label"]
    (STATE / name).write_text(
        json.dumps({"pid": os.getpid(), "labels": labels, "arguments": arguments})
    )
    Path(options["--cidfile"]).write_text(name)
    rest = [{"0.0.0.0": host, "8000": port}.get(each, each) for each in rest]
    os.execvpe(options["--entrypoint"], [options["--entrypoint"], *rest], env)


def main(command, *arguments):
    if command == "run":
        run(arguments)
    elif command == "ps":
        wanted = {each.removeprefix("--filter=label=") for each in arguments if "--filter" in each}
        for path in STATE.iterdir():
            if wanted <= set(json.loads(path.read_text())["labels"]):
                print(path.name, "study")
    elif command in ("stop", "rm"):
        if not (path := STATE / arguments[-1]).exists():
            sys.exit("Error response from daemon: No such container")
        with suppress(ProcessLookupError):
            os.kill(json.loads(path.read_text())["pid"], signal.SIGKILL)
        path.unlink()
    elif command == "image":
        print(json.dumps(["repo@sha256:digest"]))
    elif command == "inspect":
        print("sha256:local")
    else:
        print("f" * 40)


main(*sys.argv[1:])
