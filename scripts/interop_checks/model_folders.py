"""Converted model folders load at once in transformers, PEFT and diffusers, and compute what the originals do."""

import shutil
from pathlib import Path

import diffusers
import peft
import torch
import transformers
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

from interop_checks.command import Command
from interop_checks.verdict import compare, require
from reference import fingerprints

TOKENS = torch.arange(3, 30).unsqueeze(0)
SENTENCE = "Größe matters, said the checkpoint."


def run(command: Command, scratch: Path) -> None:
    with torch.no_grad():
        for check in (cast_and_resharded, tied, adapter, pipeline):
            (folder := scratch / check.__name__).mkdir()
            check(command, folder)
            shutil.rmtree(folder)


def snapshot(name: str) -> Path:
    return Path(snapshot_download(name, allow_patterns=["*.json", "*.txt", "spiece.model", "model.safetensors"]))


def cast_and_resharded(command: Command, scratch: Path) -> None:
    source, folder = snapshot("distilbert/distilgpt2"), scratch / "model"
    original = AutoModelForCausalLM.from_pretrained(source, dtype=torch.bfloat16)
    words = AutoTokenizer.from_pretrained(source)(SENTENCE)
    steps = [
        (source, ["--cast", "bf16"]),
        (folder, ["--force", "--max-shard-size", "50MB"]),
        (folder, ["--force", "--max-shard-size", "50MB"]),
        (folder, ["--force", "--format", "pt"]),
    ]
    for origin, options in steps:
        command.convert_to_folder(origin, folder, *options)
        model, claim = AutoModelForCausalLM.from_pretrained(folder), f"distilgpt2 after {' '.join(options)}"
        compare(claim, fingerprints(model), fingerprints(original))
        require(AutoTokenizer.from_pretrained(folder)(SENTENCE) == words, f"{claim}: the tokenizer is the same")
    require(not list(folder.glob("*.safetensors*")), "no shard or index is left")


def tied(command: Command, scratch: Path) -> None:
    source = shutil.copytree(snapshot("google-t5/t5-small"), scratch / "source")
    original = AutoModelForSeq2SeqLM.from_pretrained(source)
    torch.save(original.state_dict(), source / "tied.pt")
    command.convert_to_folder(source / "tied.pt", folder := scratch / "model")

    size = (folder / "model.safetensors").stat().st_size >> 20
    require(size == (source / "model.safetensors").stat().st_size >> 20, f"t5-small takes {size} MiB, as on the Hub")
    model, report = AutoModelForSeq2SeqLM.from_pretrained(folder, output_loading_info=True)
    require(not report["missing_keys"], "transformers misses no tensor")
    logits = [each(TOKENS, decoder_input_ids=TOKENS).logits for each in (model, original)]
    require(torch.equal(*logits), "the logits are equal bit for bit")
    require(
        AutoTokenizer.from_pretrained(folder)(SENTENCE) == AutoTokenizer.from_pretrained(source)(SENTENCE),
        "so are the tokens",
    )


def adapter(command: Command, scratch: Path) -> None:
    base, source = snapshot("distilbert/distilgpt2"), scratch / "source"
    settings = peft.LoraConfig(r=4, target_modules=["c_attn"], fan_in_fan_out=True, init_lora_weights=False)
    original = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(base), settings).eval()
    original.save_pretrained(source, safe_serialization=False)
    expected = original(TOKENS).logits

    command.convert_to_folder(source, folder := scratch / "adapter")
    model = peft.PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), folder)
    require(torch.equal(model(TOKENS).logits, expected), "PEFT loads the adapter, and the logits are equal")

    command.convert_to_folder(base, folder := scratch / "merged", "--lora", str(source))
    merged = AutoModelForCausalLM.from_pretrained(folder)
    require(torch.allclose(merged(TOKENS).logits, expected, atol=1e-2), "transformers loads the merged model")


def small_pipeline() -> diffusers.StableDiffusionPipeline:
    blocks = {"block_out_channels": (8,), "norm_num_groups": 4, "layers_per_block": 1}
    crossing = {"down_block_types": ("CrossAttnDownBlock2D",), "up_block_types": ("CrossAttnUpBlock2D",)}
    text = transformers.CLIPTextConfig(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2)
    return diffusers.StableDiffusionPipeline(
        unet=diffusers.UNet2DConditionModel(
            sample_size=8, cross_attention_dim=8, attention_head_dim=2, **blocks, **crossing
        ),
        vae=diffusers.AutoencoderKL(**blocks),
        text_encoder=transformers.CLIPTextModel(text),
        tokenizer=transformers.CLIPTokenizer(model_max_length=8),
        scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )


def pipeline(command: Command, scratch: Path) -> None:
    small_pipeline().save_pretrained(source := scratch / "source", safe_serialization=False)
    original = diffusers.DiffusionPipeline.from_pretrained(source, dtype=torch.bfloat16)
    for name, options in (("whole", []), ("shards", ["--max-shard-size", "20KB"])):
        command.convert_to_folder(source, scratch / name, "--cast", "bf16", *options)
        converted = diffusers.DiffusionPipeline.from_pretrained(
            scratch / name, dtype=torch.bfloat16, use_safetensors=True
        )
        for part in ("unet", "vae", "text_encoder"):
            compare(
                f"{name}: {part} by diffusers",
                fingerprints(getattr(converted, part)),
                fingerprints(getattr(original, part)),
            )
        images = [
            each("a cat", num_inference_steps=2, output_type="pt", generator=torch.manual_seed(0)).images
            for each in (converted, original)
        ]
        require(torch.equal(*images), f"{name}: the images are equal bit for bit")
