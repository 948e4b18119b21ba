"""Weights from other frameworks and from GGUF give the outputs that their writers give."""

import os

import gguf
import numpy as np
import pytest
import torch
import transformers
from torch import nn

import tensorkeep

os.environ["KERAS_BACKEND"] = "torch"
import keras
from keras import layers


def channels_last(module):
    return lambda x: module(x.movedim(-1, 1)).movedim(1, -1)


def outputs(module):
    return lambda x: module(x)[0]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", ["model.weights.h5", "model.keras", "legacy.h5"])
@pytest.mark.parametrize(
    ("theirs", "ours", "run", "shape"),
    [
        (lambda: layers.Conv2D(3, 3), lambda: nn.Conv2d(3, 3, 3), channels_last, (5, 5, 3)),
        (lambda: layers.Conv1D(3, 3), lambda: nn.Conv1d(3, 3, 3), channels_last, (5, 3)),
        (lambda: layers.Conv2DTranspose(3, 3), lambda: nn.ConvTranspose2d(3, 3, 3), channels_last, (5, 5, 3)),
        (
            lambda: layers.DepthwiseConv2D(3, 1, "valid", 2),
            lambda: nn.Conv2d(3, 6, 3, groups=3),
            channels_last,
            (5, 5, 3),
        ),
        (lambda: layers.BatchNormalization(epsilon=1e-5), lambda: nn.BatchNorm1d(3), channels_last, (5, 3)),
        (lambda: layers.Dense(3, name="embedding_projection"), lambda: nn.Linear(3, 3), lambda module: module, (3,)),
        (lambda: layers.GRU(4, return_sequences=True), lambda: nn.GRU(4, 4, batch_first=True), outputs, (5, 4)),
        (lambda: layers.LSTM(4, return_sequences=True), lambda: nn.LSTM(4, 4, batch_first=True), outputs, (5, 4)),
    ],
)
def test_a_keras_layer_loads_into_pytorchs(name, theirs, ours, run, shape):
    torch.manual_seed(0)
    model = keras.Sequential([keras.Input(shape), theirs()])
    model.set_weights([torch.rand(weight.shape).numpy() for weight in model.weights])
    (model.save_weights if "weights" in name else model.save)(name)
    module, x = ours().eval(), torch.randn(2, *shape)
    tensorkeep.load_into(nn.ModuleDict({model.layers[0].name.rstrip("_0123456789"): module}), name, infer_rules=True)
    torch.testing.assert_close(run(module)(x), model(x), atol=1e-4, rtol=1e-4)


def test_a_square_matrix_from_plain_hdf5_is_a_question():
    import h5py

    with h5py.File("in.h5", "w") as file:
        file["weight"] = np.eye(4, k=1, dtype="f4")
    with pytest.raises(tensorkeep.MismatchError, match="unknown layout"):
        tensorkeep.load_into(nn.Linear(4, 4, bias=False), "in.h5")


def made(kind):
    sizes = {"vocab_size": 16, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "pad_token_id": 0}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 4}
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **sizes, **heads))
    for parameter in model.parameters():
        parameter.data.normal_(std=0.3)
    return model.eval()


def write_gguf(model, architecture, change, declared=None):
    kind = next(kind for kind, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names, writer = gguf.get_tensor_name_map(kind, 2), gguf.GGUFWriter("in.gguf", declared or architecture)
    writer.add_head_count(4)
    writer.add_head_count_kv(2)
    writer.add_key_length(4)
    for name, tensor in model.named_parameters():
        writer.add_tensor(names.get_name(name, (".weight",)), change(name, tensor.detach()).contiguous().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def in_pairs(name, tensor):
    is_rotary = "q_proj" in name or "k_proj" in name
    return tensor.unflatten(0, (-1, 2, 2)).transpose(1, 2).flatten(0, 2) if is_rotary else tensor


def plus_one(name, tensor):
    return tensor + 1 if name.endswith("norm.weight") else tensor


@pytest.mark.parametrize(("kind", "change"), [("llama", in_pairs), ("gemma2", plus_one)])
def test_a_gguf_loads_into_transformers(kind, change):
    source, model, ids = made(kind), made(kind), torch.arange(8)[None]
    write_gguf(source, kind, change)
    tensorkeep.load_into(model, "in.gguf", infer_rules=True)
    torch.testing.assert_close(model(ids).logits, source(ids).logits, atol=1e-4, rtol=1e-4)


def test_a_gguf_of_an_unknown_architecture_is_a_question():
    write_gguf(made("gemma2"), "gemma2", plus_one, declared="novel")
    with pytest.raises(tensorkeep.MismatchError, match="not in the table of architectures"):
        tensorkeep.load_into(made("gemma2"), "in.gguf", infer_rules=True)
