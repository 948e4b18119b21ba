import itertools
import sys
from pathlib import Path

import accelerate
import pytest
import torch
import transformers
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard

import tensorkeep
from reference import fingerprints
from tensorkeep import _commit


def network():
    model = nn.ModuleDict({"embed": nn.Embedding(5, 3), "norm": nn.BatchNorm1d(3), "head": nn.Linear(3, 5)})
    model.head.weight = model.embed.weight
    return model


@pytest.fixture
def trained():
    model = network()
    model.norm(torch.randn(4, 3))
    torch.save(model.state_dict(), "model.pt")
    return model


@pytest.mark.parametrize("in_place", [False, True])
def test_parameters_stay_the_same_objects_in_the_same_memory(trained, in_place):
    model = network()
    weight, address = model.head.weight, model.head.weight.data_ptr()
    report = tensorkeep.load_into(model, "model.pt", in_place=in_place)
    assert fingerprints(model) == fingerprints(trained) and len(report.applied) == 8
    assert model.embed.weight is model.head.weight is weight
    assert weight.data_ptr() == address


def test_a_meta_model_is_filled_cast_and_tied_from_either_name(trained):
    with torch.device("meta"):
        model = network().bfloat16()
    tensorkeep.load_into(model, "model.pt", rules=tensorkeep.Rules().drop("embed.*"))
    assert fingerprints(model) == fingerprints(trained.bfloat16())
    assert model.embed.weight is model.head.weight and model.head.weight.requires_grad


def test_a_load_that_fails_changes_nothing(trained):
    model = network()
    before, state = fingerprints(model), trained.state_dict()
    torch.save({f"module.{name}": tensor for name, tensor in state.items()}, "wrapped.pt")
    with pytest.raises(tensorkeep.MismatchError, match=r"infer_rules=True`:\s+Rules\(\)\s+.strip_prefix") as raised:
        tensorkeep.load_into(model, "wrapped.pt")
    assert "head.bias" in raised.value.report.missing

    torch.save(state | {"head.weight": torch.zeros(5, 3)}, "untied.pt")
    with pytest.raises(tensorkeep.CheckpointError, match="their values differ"):
        tensorkeep.load_into(model, "untied.pt")

    bias = state["head.bias"].numpy().tobytes()
    Path("damaged.pt").write_bytes(Path("model.pt").read_bytes().replace(bias, bytes(len(bias))))
    with pytest.raises(tensorkeep.DamagedError):
        tensorkeep.load_into(model, "damaged.pt")
    assert fingerprints(model) == before

    assert tensorkeep.load_into(model, "wrapped.pt", infer_rules=True).inferred
    assert fingerprints(model) == fingerprints(trained)


def test_what_would_stay_on_the_meta_device_is_refused(trained):
    with torch.device("meta"):
        model = network()
        model.register_buffer("mask", torch.ones(2), persistent=False)
    with pytest.raises(tensorkeep.CheckpointError, match="stay on the meta device, starting with `mask`"):
        tensorkeep.load_into(model, "model.pt")
    assert model.head.weight.is_meta
    with pytest.warns(tensorkeep.CheckpointWarning, match="`mask`"):
        tensorkeep.load_into(model, "model.pt", allow_partial=True)
    assert fingerprints(model) == fingerprints(trained)


@pytest.fixture
def linear():
    model = nn.Linear(2, 2)
    torch.save(model.state_dict(), "linear.pt")
    return model


def assert_refused(model, words, **options):
    before = fingerprints(model)
    with pytest.raises(tensorkeep.CheckpointError, match=words):
        tensorkeep.load_into(model, "linear.pt", **options)
    assert fingerprints(model) == before


def test_shared_memory_and_flat_buffers_get_the_values(linear):
    shared = nn.Linear(2, 2).share_memory()
    tensorkeep.load_into(shared, "linear.pt")
    assert shared.weight.is_shared() and shared.weight.equal(linear.weight)
    assert_refused(nn.Linear(2, 2).half().share_memory(), "shares its memory", cast=False)

    model, flat = nn.Linear(2, 2), torch.zeros(6)
    nn.utils.vector_to_parameters(flat, model.parameters())
    tensorkeep.load_into(model, "linear.pt")
    assert flat.equal(nn.utils.parameters_to_vector(linear.parameters()))


@pytest.fixture
def one_rank(tmp_path, monkeypatch):
    if sys.platform == "win32":
        pytest.skip("its loopback interface has no fixed name")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    torch.distributed.init_process_group("gloo", init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("use_orig_params", [False, True])
def test_fsdp_computes_with_the_new_weights(linear, one_rank, use_orig_params):
    model = FullyShardedDataParallel(nn.Linear(2, 2), use_orig_params=use_orig_params, device_id=torch.device("cpu"))
    with FullyShardedDataParallel.summon_full_params(model):
        tensorkeep.load_into(model.module, "linear.pt")
    assert model(torch.ones(2)).equal(linear(torch.ones(2)))


def test_the_gathered_copies_of_dtensors_are_refused(linear, one_rank):
    model = fully_shard(nn.Linear(2, 2), mesh=init_device_mesh("cpu", (1,)))
    model.unshard()
    with pytest.raises(tensorkeep.CheckpointError, match="gathered copy"):
        tensorkeep.load_into(model, "linear.pt")


def test_what_a_copy_would_not_reach_is_refused(linear):
    assert_refused(accelerate.cpu_offload(nn.Linear(2, 2), "cpu"), "offloaded")
    assert_refused(accelerate.disk_offload(nn.Linear(2, 2), "offload", "cpu"), "offloaded")
    expanded = nn.Linear(2, 2)
    expanded.weight.data = torch.zeros(1).expand(2, 2)
    assert_refused(expanded, "expanded")
    freed = nn.Linear(2, 2)
    freed.bias.untyped_storage().resize_(0)
    with pytest.raises(tensorkeep.CheckpointError, match="freed"):
        tensorkeep.load_into(freed, "linear.pt", in_place=True)


def test_a_model_that_was_made_for_inference_loads(linear):
    with torch.inference_mode():
        model = nn.Linear(2, 2)
    tensorkeep.load_into(model, "linear.pt")
    assert model.weight.equal(linear.weight)


def test_ctrl_c_while_copying_leaves_no_mix(linear, monkeypatch):
    apply, calls = _commit.Change.apply, itertools.count()

    def interrupted(change):
        if next(calls) == 1:
            raise KeyboardInterrupt
        apply(change)

    monkeypatch.setattr(_commit.Change, "apply", interrupted)
    with pytest.raises(KeyboardInterrupt):
        tensorkeep.load_into(model := nn.Linear(2, 2), "linear.pt")
    assert fingerprints(model) == fingerprints(linear)


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_modules_own_loading_code_runs_and_its_failure_is_undone(linear, device):
    def double(module, state, prefix, *_):
        state[f"{prefix}bias"] *= 2

    model = nn.Linear(2, 2, device=device)
    model.register_load_state_dict_pre_hook(double)
    before = fingerprints(model)
    with model.register_load_state_dict_post_hook(lambda *_: 1 / 0), pytest.raises(ZeroDivisionError):
        tensorkeep.load_into(model, "linear.pt")
    assert fingerprints(model) == before
    tensorkeep.load_into(model, "linear.pt")
    assert model.bias.equal(2 * linear.bias) and model.weight.equal(linear.weight)


def test_extra_state_and_a_cast_that_overflows_are_refused(linear):
    class Counting(nn.Linear):
        def set_extra_state(self, state):
            self.count = state

    assert_refused(Counting(2, 2), "extra state")
    torch.save({"weight": torch.full((2, 2), 1e9), "bias": torch.ones(2)}, "linear.pt")
    assert_refused(nn.Linear(2, 2).half(), "overflow")


def test_a_transformers_model_on_the_meta_device_gives_the_same_logits():
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=20, tie_word_embeddings=True, **sizes)
    original = transformers.LlamaForCausalLM(config)
    original.save_pretrained("model")
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(config)
    with pytest.raises(tensorkeep.MismatchError, match="rotary"):
        tensorkeep.load_into(model, "model", rotary="pairs")
    tensorkeep.load_into(model, "model")
    tokens = torch.arange(8)[None]
    assert model(tokens).logits.equal(original(tokens).logits)


def test_diff_fit_verify_and_salvage(trained):
    assert not tensorkeep.diff(trained, "model.pt")
    renamed = {f"model.{name}": tensor for name, tensor in trained.state_dict().items()}
    assert not tensorkeep.diff(tensorkeep.open("model.pt", rules=tensorkeep.fit("model.pt", renamed).rules), renamed)
    [changed] = tensorkeep.diff({"w": torch.ones(2)}, {"w": torch.tensor([1.0, 3.0])}).different
    assert (changed.kind, changed.first, changed.max_absolute) == ("changed", "w", 2)

    tensorkeep.save({"a": torch.ones(2), "b": torch.ones(2)}, "cut.safetensors")
    Path("cut.safetensors").write_bytes(Path("cut.safetensors").read_bytes()[:-1])
    assert tensorkeep.verify("model.pt") and list(tensorkeep.verify("cut.safetensors").damaged) == ["b"]
    assert list(tensorkeep.load(tensorkeep.salvage("cut.safetensors").checkpoint)) == ["a"]
