"""transformers' names beside GGUF's, by the table that llama.cpp's converter uses."""

from collections.abc import Iterator

import gguf
import transformers

from namings.pairs import Row, float_shapes

ARCHITECTURES = {
    "apertus": "APERTUS",
    "bitnet": "BITNET",
    "bloom": "BLOOM",
    "cohere": "COMMAND_R",
    "exaone4": "EXAONE4",
    "falcon": "FALCON",
    "gemma2": "GEMMA2",
    "gemma3_text": "GEMMA3",
    "glm4": "GLM4",
    "gpt2": "GPT2",
    "gpt_bigcode": "STARCODER",
    "gpt_neox": "GPTNEOX",
    "gptj": "GPTJ",
    "lfm2": "LFM2",
    "llama": "LLAMA",
    "mamba": "MAMBA",
    "mpt": "MPT",
    "olmo2": "OLMO2",
    "phi": "PHI2",
    "phi3": "PHI3",
    "qwen2": "QWEN2",
    "qwen3": "QWEN3",
    "stablelm": "STABLELM",
    "starcoder2": "STARCODER2",
}
BLOCKS = 2


def rows(kind: str, architecture: str) -> Iterator[Row]:
    config = transformers.AutoConfig.for_model(kind, num_hidden_layers=BLOCKS)
    model = transformers.AutoModelForCausalLM.from_config(config)
    table = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture], BLOCKS)
    transposed = {f"{path}.weight" for path, module in model.named_modules() if type(module).__name__ == "Conv1D"}
    for name, shape in float_shapes(model).items():
        # The converter takes some models without their first segment.
        found = [table.get_name(key, try_suffixes=(".weight", ".bias")) for key in (name, name.split(".", 1)[-1])]
        if other := found[0] or found[1]:
            yield Row([shape[::-1] if name in transposed else shape], [name], [other], name in transposed)


def pairs() -> Iterator[tuple[str, list[Row]]]:
    for kind, architecture in ARCHITECTURES.items():
        yield kind, list(rows(kind, architecture))
