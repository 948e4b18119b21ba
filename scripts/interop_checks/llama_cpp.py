"""llama.cpp runs our GGUFs as transformers runs the originals, its quantizer gives our bytes, and they convert back."""

import json
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from gguf import GGUFReader
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from interop_checks.command import Command
from interop_checks.verdict import require

# `llama-debug` takes special tokens as plain text, so its prompt has none.
PROMPT = "The model's 12345 weights,  naïve 日本語!\n\n\tIT'S saved as   one file, in 2 s."
TEXT = PROMPT + "<|im_end|> \nThen<think>it</s>ends"
CORPUS = [Path(__file__).parents[2].joinpath("README.md").read_text(), PROMPT * 20]
TEMPLATE = "{% for message in messages %}<|im_start|>{{ message.content }}<|im_end|>{% endfor %}"
VOCABULARY = 640

SPECIAL = ["<unk>", "<s>", "</s>", "<|endoftext|>", "<|im_start|>", "<|im_end|>"]
CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
WHITESPACE = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA_3 = CONTRACTIONS + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + WHITESPACE
QWEN_2 = LLAMA_3.replace("{1,3}", "")
QWEN_3_5 = QWEN_2.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")
UPPER, LOWER = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN = rf"{UPPER}*{LOWER}+|{UPPER}+{LOWER}*|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{WHITESPACE}"
GPT_4O = TEKKEN.replace("]+|", f"]+{CONTRACTIONS}?|", 1).replace(r"]*|\p{N}", rf"]*{CONTRACTIONS}?|\p{{N}}{{1,3}}")


def byte_level(pattern: str | None, *, whole_words: bool = False, digits: bool = False) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(ignore_merges=whole_words))
    steps = [pre_tokenizers.Digits(individual_digits=True)] if digits else []
    steps += [pre_tokenizers.Split(Regex(pattern), "isolated")] if pattern else []
    steps += [pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not pattern)]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=600, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(CORPUS, trainer)
    return finished(tokenizer, adds_bos=whole_words)


def sentencepiece(*, adds_space: bool, strips: bool = False) -> Tokenizer:
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = pre_tokenizers.Metaspace()
    first = SPECIAL[:3] + [f"<0x{byte:02X}>" for byte in range(256)]
    trainer = trainers.BpeTrainer(vocab_size=600, special_tokens=first, limit_alphabet=50, show_progress=False)
    trained.train_from_iterator(CORPUS, trainer)
    merges = [tuple(pair) for pair in json.loads(trained.to_str())["model"]["merges"]]
    tokenizer = Tokenizer(models.BPE(trained.get_vocab(), merges, unk_token="<unk>", byte_fallback=True))
    prefix = [normalizers.Prepend("▁")] if adds_space else []
    tokenizer.normalizer = normalizers.Sequence([*prefix, normalizers.Replace(" ", "▁")])
    return finished(tokenizer, adds_bos=True, strips=strips)


def finished(tokenizer: Tokenizer, *, adds_bos: bool, strips: bool = False) -> Tokenizer:
    unstripped = ("<unk>", "<s>", "<|endoftext|>")
    for text in [*SPECIAL, "<think>"]:
        token = AddedToken(text, normalized=False, rstrip=strips and text not in unstripped)
        (tokenizer.add_special_tokens if text in SPECIAL else tokenizer.add_tokens)([token])
    if adds_bos:
        bos = ("<s>", tokenizer.token_to_id("<s>"))
        tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[bos])
    return tokenizer


def rope(kind: str, **settings: Any) -> dict[str, Any]:
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, **settings}}


def cases() -> list[tuple[str, dict[str, Any], Tokenizer, list[str]]]:
    """Each has a `model_type`, its settings, a tokenizer, and the types to compare with `llama-quantize`'s."""
    llama_3 = rope("llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0)
    llama_3["rope_parameters"]["original_max_position_embeddings"] = 32
    yarn = rope("yarn", factor=4.0, original_max_position_embeddings=128)
    factors = {"short_factor": np.linspace(1, 3, 24).tolist(), "long_factor": np.linspace(2, 9, 24).tolist()}
    long_rope = rope("longrope", partial_rotary_factor=0.75, **factors) | {"original_max_position_embeddings": 256}
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
    linear = {"linear_num_key_heads": 2, "linear_num_value_heads": 6, "full_attention_interval": 2}
    linear |= {"linear_key_head_dim": 32, "linear_value_head_dim": 32, "num_hidden_layers": 4}
    biases = {"attention_bias": True, "mlp_bias": True}
    narrow = {"hidden_size": 96, "intermediate_size": 80, "num_hidden_layers": 17, "tie_word_embeddings": True}
    qwen_2, qwen_3_5, gemma = byte_level(QWEN_2), byte_level(QWEN_3_5), sentencepiece(adds_space=False)
    every_type = ["F16", "BF16", "Q8_0", "Q4_0", "Q4_K_M", "Q5_K_M", "Q6_K"]
    return [
        ("llama", llama_3 | biases, byte_level(LLAMA_3, whole_words=True), every_type),
        ("llama", narrow | rope("linear", factor=2.0), byte_level(None, digits=True), ["Q4_K_M", "Q5_K_M"]),
        ("mistral", {"head_dim": 32}, byte_level(TEKKEN, whole_words=True), ["Q4_K_M"]),
        ("mixtral", {"num_local_experts": 8}, sentencepiece(adds_space=True), ["Q4_K_M", "Q6_K"]),
        ("qwen2", yarn, qwen_2, ["Q4_K_M"]),
        ("qwen3", {"head_dim": 32, "tie_word_embeddings": True}, byte_level(GPT_4O), ["Q4_K_M"]),
        ("qwen3_moe", experts | {"norm_topk_prob": True}, byte_level(None), ["Q4_K_M"]),
        ("qwen3_5_text", linear, qwen_3_5, ["Q4_K_M"]),
        ("qwen3_5_moe_text", linear | experts | {"shared_expert_intermediate_size": 96}, qwen_3_5, ["Q4_K_M"]),
        ("gemma2", {"sliding_window": 8, "final_logit_softcapping": 3.0} | rope("default"), gemma, ["Q4_K_M"]),
        ("gemma3_text", {"sliding_window": 8, "sliding_window_pattern": 2}, gemma, ["Q4_K_M"]),
        ("phi3", long_rope, sentencepiece(adds_space=True, strips=True), ["Q4_K_M"]),
    ]


def save_model(folder: Path, model_type: str, settings: dict[str, Any], tokenizer: Tokenizer) -> torch.nn.Module:
    sizes = {"vocab_size": VOCABULARY, "hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 3}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64, "max_position_embeddings": 512}
    config = transformers.AutoConfig.for_model(model_type, **sizes | {"pad_token_id": 0} | settings)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    # Norms and biases start out all alike, which would hide a missing offset or a wrong order.
    for parameter in model.parameters():
        parameter.add_(torch.randn_like(parameter) * (0.3 if parameter.ndim == 1 else 0.04))
    model.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<|im_end|>", "chat_template": TEMPLATE}))
    return model


def program(*words: str | Path) -> str:
    done = subprocess.run(words, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
    if done.returncode:
        raise SystemExit(f"FAILED {words[0]}: {done.stderr[-2000:]}")
    return done.stdout


def run_in_llama_cpp(file: Path) -> tuple[list[int], torch.Tensor]:
    """The ids of the text's tokens, and the logits after the prompt."""
    ids = program("llama-tokenize", "-m", file, "-p", TEXT, "--ids", "--no-escape", "--log-disable")
    # Its 16-bit cache would be most of the difference.
    exact = ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "-t", "1", "-c", "256"]
    program("llama-debug", "-m", file, "-p", PROMPT, "--save-logits", "--logits-output-dir", file.parent, *exact)
    return json.loads(ids), torch.from_numpy(np.fromfile(file.parent / f"llamacpp-{file.stem}.bin", np.float32))


def stored(file: Path) -> dict[str, tuple[int, bytes]]:
    return {tensor.name: (tensor.tensor_type, tensor.data.tobytes()) for tensor in GGUFReader(file).tensors}


def distance(got: torch.Tensor, expected: torch.Tensor) -> float:
    return float((got - expected).norm() / expected.norm())


def check(command: Command, scratch: Path, case: tuple[str, dict[str, Any], Tokenizer, list[str]]) -> None:
    name, settings, tokenizer, types = case
    original, floats, back = scratch / "original", scratch / "floats.gguf", scratch / "back"
    model, ids = save_model(original, name, settings, tokenizer), tokenizer.encode(TEXT).ids
    prompt = torch.tensor([tokenizer.encode(PROMPT).ids])
    logits = model(prompt).logits[0]

    command.convert(original, floats)
    their_ids, their_logits = run_in_llama_cpp(floats)
    error = distance(their_logits, logits[-1])
    require(their_ids == ids, f"{name}: llama.cpp gives its {len(ids)} token ids")
    require(error < 0.005, f"{name}: llama.cpp's logits are off by {error:.1e}")

    for kind in types:
        ours, theirs = scratch / f"{kind}.gguf", scratch / "theirs.gguf"
        command.convert(original, ours, "--quantize", kind)
        program("llama-quantize", floats, theirs, kind, "1")
        require(stored(ours) == stored(theirs), f"{name}: every tensor of {kind} has llama-quantize's type and bytes")

    command.convert_to_folder(floats, back)
    returned, found = transformers.AutoModelForCausalLM.from_pretrained(
        back, output_loading_info=True, attn_implementation="eager"
    )
    error = distance(returned(prompt).logits[0], logits)
    require(not any(found.values()) and error < 1e-4, f"{name}: it loads again, with logits off by {error:.1e}")
    again = transformers.AutoTokenizer.from_pretrained(back)
    is_same = (again(TEXT).input_ids, again.chat_template, again.eos_token) == (ids, TEMPLATE, "<|im_end|>")
    require(is_same, f"{name}: so does its tokenizer")


def run(command: Command, scratch: Path) -> None:
    torch.manual_seed(0)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with torch.no_grad():
        for number, case in enumerate(cases()):
            check(command, scratch / str(number), case)
