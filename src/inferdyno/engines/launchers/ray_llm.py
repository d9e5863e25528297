"""Starts a Ray node of its own, and serves one LLM configuration on it until SIGTERM."""

import argparse
import json
import os
import signal
import site
import sys
from importlib.metadata import version
from pathlib import Path

# Requests and tokens are small. Left alone, Ray reserves 30% of the machine's memory.
_OBJECT_STORE_BYTES = 2**29
# Serve's actors each reserve a CPU that they mostly leave idle.
_FEWEST_CPUS = 8
# Ray puts its sockets well below its folder, and their paths may have only 107 bytes.
_LONGEST_FOLDER = 40


def move_home(home: Path) -> None:
    """Ray asks the clouds' metadata addresses where it is, unless a file at home tells it."""
    os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())
    os.environ.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    for compiled_kernels in ("TRITON_HOME", "FLASHINFER_WORKSPACE_BASE"):
        os.environ.setdefault(compiled_kernels, str(Path.home()))
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    os.environ["HOME"] = str(home)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--config", type=Path)
    parser.add_argument("--port", type=int)
    parser.add_argument("--metrics-port", type=int)
    options = parser.parse_args()
    print(f"versions: {version('ray')}, with vLLM {version('vllm')}", flush=True)
    move_home(options.config.parent)

    import ray
    from ray import serve
    from ray.serve.llm import build_openai_app

    scratch = str(options.config.parent)
    ray.init(
        address="local",  # Never a cluster that happens to be running.
        num_cpus=max(_FEWEST_CPUS, os.cpu_count() or 0),
        include_dashboard=False,
        object_store_memory=_OBJECT_STORE_BYTES,
        _metrics_export_port=options.metrics_port,
        _temp_dir=scratch if len(scratch) <= _LONGEST_FOLDER else "/tmp/ray",
    )
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        serve.start(http_options={"host": "127.0.0.1", "port": options.port})
        serve.run(build_openai_app({"llm_configs": [json.loads(options.config.read_text())]}))
        signal.pause()
    finally:
        serve.shutdown()
        ray.shutdown()


if __name__ == "__main__":
    main()
