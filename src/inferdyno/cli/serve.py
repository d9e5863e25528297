import signal
import sys
from typing import Annotated

import typer

from inferdyno.cli.shared import Text, exit_on_error, option


def serve(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A hub id, folder or config.json.")],
    port: Annotated[int, option("N", "0 picks a free one.")] = 8000,
    host: Annotated[str, option("ADDRESS", "It asks for no key: keep it private.")] = "127.0.0.1",
    name: Annotated[Text, option("NAME", "What clients call the model. Default: MODEL.")] = None,
    device: Annotated[Text, option("cpu|cuda", "Default: a GPU, if there is one.")] = None,
    dtype: Annotated[Text, option("TYPE", "Default: bfloat16; on a CPU, float32.")] = None,
    quantization: Annotated[Text, option("fp8|int8|int4", "Of the weights, on loading.")] = None,
    random_weights: Annotated[bool, typer.Option("--random-weights", help="Load none.")] = False,
    kv_cache: Annotated[Text, option("TYPE", "fp8, float16 or bfloat16. Default: dtype.")] = None,
    prefix_caching: Annotated[bool, typer.Option(help="Reuse what prompts share.")] = True,
    ngram: Annotated[Text, option("N", "Guess this many tokens a step from the text.")] = None,
    context: Annotated[Text, option("N", "Prompt plus answer. Default: what fits.")] = None,
    kv_cache_tokens: Annotated[Text, option("N", "Room for all requests together.")] = None,
    memory_share: Annotated[Text, option("0.9", "Of the GPU's, or the machine's.")] = None,
    max_sequences: Annotated[Text, option("N", "Default: 256; on a CPU, 32.")] = None,
    max_batched_tokens: Annotated[Text, option("N", "Default: 8192; on a CPU, 512.")] = None,
    threads: Annotated[Text, option("N", "On a CPU. Default: one for each core.")] = None,
    max_queue: Annotated[int, typer.Option(metavar="N", min=0, help="Then HTTP 429.")] = 4096,
    eager: Annotated[bool, typer.Option("--eager", help="No compiling or CUDA graphs.")] = False,
) -> None:
    """Serve a model with the built-in PyTorch engine, over OpenAI's API."""
    given = dict(locals())
    with exit_on_error(as_json=False, when_interrupted="stopped"):
        from inferdyno.readers.options import read_options
        from inferdyno.serve import serve
        from inferdyno.spec import Settings

        written = {key: given[key] for key in Settings.__struct_fields__ if key in given}
        settings = read_options(written | {"speculation": ngram and {"ngram": ngram}}, Settings)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        serve(model, settings, port=port, host=host, name=name, max_queue=max_queue, eager=eager)
