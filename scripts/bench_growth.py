"""Runs each job on a model and on one with ten times the layers, and fails if its time grows much faster than that.

The tensors are tiny, so that the time is that of handling their names. It needs release builds.

Usage: scripts/python -m bench_growth COMMAND
"""

import contextlib
import functools
import json
import resource
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

import tensorkeep

COMMAND = str(Path(sys.argv[1]).resolve())
USUAL_LAYERS = 80
EXPERTS = 32
WIDTH = 32
MOST_GROWTH = 20
"""Ten, with room for an index that no longer fits the processor's caches."""
SHORTEST_SECONDS = 0.02
"""A shorter time is mostly noise."""

PROJECTIONS = [*(f"self_attn.{part}_proj" for part in "qkvo"), *(f"mlp.{part}_proj" for part in ("gate", "up", "down"))]
ADAPTER = {"peft_type": "LORA", "r": 2, "lora_alpha": 4}

COMMANDS = {
    "drop a layer": "convert llama out/ --rules drop.toml",
    "shard": "convert llama out/ --max-shard-size 40KB",
    "edit": "edit train.pt --set epoch=2",
    "merge an adapter": "convert llama out/ --lora adapter",
    "merge into experts": "convert experts.safetensors out.safetensors --lora experts_adapter",
    "average adapters": "average adapter adapter --output out/",
    "extract an adapter": "extract llama step-1.safetensors --output out/ --rank 2",
    "dequantize": "convert float8 out/ --dequantize",
    "to GGUF": "convert llama llama.gguf --quantize Q8_0",
    "from GGUF": "convert llama.gguf out/",
    "fit": "fit llama renamed.safetensors",
    "fit by values": "fit experts.safetensors fused.safetensors --by-values",
    "track": "track step-1.safetensors step-2.safetensors step-3.safetensors --html out.html",
    "diff": "diff llama step-1.safetensors --html out.html",
    "inspect": "inspect experts.safetensors --html out.html",
    "compare": "compare original.safetensors port.safetensors",
}


def store(path: str, tensors: dict[str, Any], **side_files: object) -> None:
    Path(path).parent.mkdir(exist_ok=True)
    safetensors.torch.save_file(tensors, path)
    for name, content in side_files.items():
        Path(path).with_name(f"{name}.json").write_text(json.dumps(content))


def factors(layers: list[str]) -> dict[str, Any]:
    shapes = {"A": (2, WIDTH), "B": (WIDTH, 2)}
    return {
        f"base_model.model.{name}.lora_{side}.weight": torch.randn(shapes[side]) for name in layers for side in shapes
    }


def make_llama(layers: int) -> None:
    """With all that is made from it."""
    linears = [f"model.layers.{layer}.{name}" for layer in range(layers) for name in PROJECTIONS]
    norms = [
        f"model.layers.{layer}.{name}_layernorm" for layer in range(layers) for name in ("input", "post_attention")
    ]
    tokens = 100 * layers
    state = {f"{name}.weight": torch.randn(WIDTH, WIDTH) for name in linears}
    state |= {f"{name}.weight": torch.randn(WIDTH) for name in [*norms, "model.norm"]}
    state["model.embed_tokens.weight"] = torch.randn(tokens, WIDTH)
    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "tie_word_embeddings": True}
    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_hidden_layers": layers, "vocab_size": tokens}
    config |= sizes | {"num_attention_heads": 2, "max_position_embeddings": 64, "rms_norm_eps": 1e-5}
    vocabulary = {"vocab": {f"t{number}": number for number in range(tokens)}, "merges": [["t1", "0"]]}
    tokenizer = {"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False}, "model": vocabulary}
    store("llama/model.safetensors", state, config=config, tokenizer=tokenizer)
    Path("drop.toml").write_text("version = 1\nrules = [{ drop = 'model.layers.1.*' }, { renumber = 'model.layers' }]")

    patterns = {"alpha_pattern": dict.fromkeys(linears, 8)}
    store("adapter/adapter_model.safetensors", factors(linears), adapter_config=ADAPTER | patterns)
    codes = {f"{name}.weight": state[f"{name}.weight"].to(torch.float8_e4m3fn) for name in linears}
    scales = {f"{name}.weight_scale_inv": torch.ones(1, 1) for name in linears}
    quantization = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [WIDTH, WIDTH]}}
    store("float8/model.safetensors", state | codes | scales, config=config | quantization)
    store(
        "renamed.safetensors",
        {name.replace("model.layers", "blocks").replace("self_attn", "attn"): tensor for name, tensor in state.items()},
    )
    for step in (1, 2, 3):
        store(f"step-{step}.safetensors", {name: tensor + step / 100 for name, tensor in state.items()})
    torch.save({"model": state, "epoch": 1}, "train.pt")


def make_experts(layers: int) -> None:
    experts = [f"model.layers.{layer}.mlp.experts.{expert}" for layer in range(layers) for expert in range(EXPERTS)]
    linears = [f"{expert}.{part}_proj" for expert in experts for part in ("gate", "up")]
    state = {f"{name}.weight": torch.randn(WIDTH, WIDTH, dtype=torch.bfloat16) for name in linears}
    store("experts.safetensors", state)
    store("experts_adapter/adapter_model.safetensors", factors(linears), adapter_config=ADAPTER)
    halves = {expert: [state[f"{expert}.{part}_proj.weight"] for part in ("gate", "up")] for expert in experts}
    store("fused.safetensors", {f"{expert}.gate_up.weight": torch.cat(pair) for expert, pair in halves.items()})


def network(layers: int, last: type = torch.nn.ReLU) -> Any:
    torch.manual_seed(0)
    kinds = [*[torch.nn.ReLU] * (layers - 1), last]
    blocks = ((torch.nn.Linear(WIDTH, WIDTH), kind(), torch.nn.LayerNorm(WIDTH)) for kind in kinds)
    return torch.nn.Sequential(*(torch.nn.Sequential(*block) for block in blocks))


def python_jobs(layers: int) -> dict[str, Callable[[], object]]:
    model, inputs = network(layers), torch.randn(4, WIDTH)
    trace = tensorkeep.trace(model, inputs)
    tensorkeep.save(trace, "original.safetensors")
    tensorkeep.save(tensorkeep.trace(network(layers, torch.nn.GELU), inputs), "port.safetensors")
    torch.save({"model": model.state_dict()}, "network.pt")

    def save_and_resume() -> None:
        with tensorkeep.Checkpointer("run") as checkpointer:
            checkpointer.save(1, model=model)
            checkpointer.wait()
            checkpointer.resume(model=model)

    return {
        "trace": lambda: tensorkeep.trace(model, inputs),
        "load_into, inferring rules": lambda: tensorkeep.load_into(model, "network.pt", infer_rules=True),
        "load_into, checked": lambda: tensorkeep.load_into(model, "network.pt", check=trace),
        "save and resume a step": save_and_resume,
    }


def run_command(line: str) -> None:
    shutil.rmtree("out", ignore_errors=True)
    Path("out.safetensors").unlink(missing_ok=True)
    done = subprocess.run([COMMAND, *line.split()], capture_output=True, text=True, check=False)
    # These exit with 1 when they find a difference.
    if done.returncode > line.startswith(("diff", "compare", "track")):
        sys.exit(f"{line}: {done.stderr}")


def cpu_seconds(job: Callable[[], object]) -> float:
    def spent() -> float:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    start = spent()
    job()
    return spent() - start


def measure(layers: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        make_llama(layers)
        make_experts(layers)
        jobs = {name: functools.partial(run_command, line) for name, line in COMMANDS.items()} | python_jobs(layers)
        return {name: cpu_seconds(job) for name, job in jobs.items()}


def main() -> None:
    warnings.simplefilter("ignore")
    usual, large = measure(USUAL_LAYERS), measure(10 * USUAL_LAYERS)
    growth = {name: large[name] / max(usual[name], SHORTEST_SECONDS) for name in usual}
    print(f"| CPU seconds | {USUAL_LAYERS} layers | {10 * USUAL_LAYERS} | growth |\n| --- | ---: | ---: | ---: |")
    for name in usual:
        print(f"| {name} | {usual[name]:.2f} | {large[name]:.2f} | {large[name] / usual[name]:.1f} |")
    sys.exit(max(growth.values()) > MOST_GROWTH)


main()
