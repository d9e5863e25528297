"""Run by an engine's own Python: gives each line of its input to the engine's own parser."""

import argparse
import json
import sys


def vllm():
    from vllm.entrypoints.cli.serve import make_arg_parser
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    parser = make_arg_parser(FlexibleArgumentParser(allow_abbrev=False))
    return lambda launch: parser.parse_args(launch["arguments"][1:])


def sglang():
    from sglang.srt.server_args import ServerArgs

    parser = argparse.ArgumentParser(allow_abbrev=False)
    ServerArgs.add_cli_args(parser)
    return lambda launch: parser.parse_args(launch["arguments"][1:])


def ray_serve():
    from ray.serve.llm import LLMConfig
    from vllm.engine.arg_utils import AsyncEngineArgs

    def parse(launch):
        config = LLMConfig(**json.loads(launch["config"]["llm_config.json"]))
        # The one option that is the HTTP server's, and not the engine's.
        config.engine_kwargs.pop("enable_prompt_tokens_details")
        assert config.engine_kwargs.keys() <= AsyncEngineArgs.__dataclass_fields__.keys()

    return parse


if __name__ == "__main__":
    parse = {"vllm": vllm, "sglang": sglang, "ray-serve": ray_serve}[sys.argv[1]]()
    for line in sys.stdin:
        try:
            parse(json.loads(line))
            print("verdict: taken")
        except (SystemExit, AssertionError, ValueError):
            print("verdict: refused")
