"""`show`, `track`, `diff` and their pages, against NumPy, PyTorch and a browser."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import browser
import numpy as np
import pytest
import torch
from torch import nn

import tensorkeep


def command(*words, status=0):
    done = subprocess.run([sys.executable, "-m", "tensorkeep", *words], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout or done.stderr


def train(steps, sabotage=lambda step, model: None):
    """Gives the state after each step of Adam. The biases start at zero, and so at first change by their whole size."""
    torch.manual_seed(0)
    model = nn.ModuleDict({"h": nn.Sequential(*(nn.Linear(24, 24) for _ in range(4)))})
    for layer in model.h:
        nn.init.zeros_(layer.bias)
    adam = torch.optim.Adam(model.parameters())
    for step in range(1, steps + 1):
        adam.zero_grad()
        (model.h(torch.randn(64, 24)) - 1).square().mean().backward()
        adam.step()
        with torch.no_grad():
            sabotage(step, model)
        yield step, {"model": model.state_dict(), "optimizer": adam.state_dict()}


def go_bad(step, model):
    if step == 11:
        model.h[2].weight.mul_(3)
    if step == 18:
        model.h[1].weight[5, 7] = torch.nan


@pytest.mark.parametrize("index", ["", "1:3, 4", "-1, ..., ::-7", "..., 2:2", "::3, 100::-20, -900:900:2,"])
def test_show_picks_what_numpy_does(index):
    array = np.arange(5 * 40 * 300).reshape(300, 40, 5).T + 2**60
    torch.save({"w": torch.from_numpy(array)}, "m.pt")
    expected = eval(f"array[{index or ...}]")
    command("show", "m.pt", f"w[{index}]", "-o", "w.npy")
    assert np.array_equal(np.load("w.npy"), expected)
    if expected.size:
        assert json.loads(command("show", "m.pt", f"w[{index}]", "--json"))["values"] == expected.tolist()
    printed = command("show", "m.pt", f"w[{index}]").split("\n", 1)[1]
    assert printed.split() == np.array2string(expected).split()


def test_show_widens_what_numpy_lacks_and_refuses_a_bad_index():
    tensorkeep.save({"w[0]": torch.tensor([1.5, torch.nan, -torch.inf]).bfloat16()}, "m.safetensors")
    assert command("show", "m.safetensors", "w[0]").endswith("[ 1.5  nan -inf]\n")
    command("show", "m.safetensors", "w[0][::2]", "-o", "w.npy")
    assert np.load("w.npy").tolist() == [1.5, -np.inf]
    assert "out of range for an axis of length 3" in command("show", "m.safetensors", "w[0][3]", status=2)


def test_track_leads_with_what_went_wrong_and_gives_pytorchs_figures():
    weights = []
    with tensorkeep.Checkpointer("run") as checkpointer:
        for step, state in train(18, go_bad):
            checkpointer.save(step, **state)
            weights.append(state["model"]["h.2.weight"].double())
    track = tensorkeep.track("run")
    spoiled, jumped = track.tensors[:2]
    assert (spoiled.name, Path(spoiled.since).name, spoiled.nans[-2:]) == ("model.h.1.weight", "step-00000018", [0, 1])
    assert (jumped.name, Path(jumped.since).name) == ("model.h.2.weight", "step-00000011")
    assert jumped.norms == pytest.approx([weight.norm().item() for weight in weights])
    changes = [((weights[step] - weights[step - 1]).norm() / weights[step - 1].norm()).item() for step in range(1, 18)]
    assert jumped.changes == pytest.approx([None, *changes])
    assert pickle.loads(pickle.dumps(track)) == track


def test_a_sound_run_has_no_jump_however_unevenly_it_was_saved():
    for step, state in train(60):
        if step in (1, 2, 3, 4, 9, 10, 60):
            torch.save(state, f"loss={1 / step:.2f}-step={step}.pt")
    track = tensorkeep.track(sorted(Path().glob("*.pt")))
    assert [name.split("=")[-1] for name in track.inputs] == [f"{step}.pt" for step in (1, 2, 3, 4, 9, 10, 60)]
    assert [tensor.name for tensor in track.tensors if tensor.since and tensor.name.startswith("model.")] == []


def test_track_follows_a_large_transposed_tensor_and_checks_it():
    weights = [torch.randn(1100, 1000).T, torch.randn(1000, 1100).half()]
    for step, weight in enumerate(weights):
        torch.save({"w": weight}, f"{step}.pt")
    expected = (weights[1].double() - weights[0]).norm() / weights[0].double().norm()
    assert tensorkeep.track(".").tensors[0].changes[1] == pytest.approx(expected.item())
    damaged = bytearray(Path("1.pt").read_bytes())
    damaged[len(damaged) // 2] ^= 1
    Path("1.pt").write_bytes(damaged)
    with pytest.raises(tensorkeep.DamagedError, match=r"1\.pt"):
        tensorkeep.track(".")


def test_diff_ranks_by_relative_change_and_names_an_optimizers_parameters():
    for step, state in train(11, go_bad):
        torch.save(state, f"{step}.pt")
    lines = command("diff", "10.pt", "11.pt", status=1).splitlines()
    assert "the largest of 4 is model.h.2.weight" in lines[0] and ".step (for model.h." in lines[-2]
    found = {tensor.first: tensor for tensor in tensorkeep.diff("10.pt", "11.pt").different}
    assert found["optimizer.state.5.exp_avg"].parameter == "model.h.2.bias"
    a, b = (torch.load(name)["model"]["h.2.weight"].double() for name in ("10.pt", "11.pt"))
    tripled = found["model.h.2.weight"]
    assert tripled.relative_change == pytest.approx(((b - a).norm() / a.norm()).item())
    assert tripled.norm_ratio == pytest.approx((b.norm() / a.norm()).item())


@pytest.mark.parametrize(("choose", "name"), [(nn.Module.parameters, None), (nn.Module.named_parameters, "weight")])
def test_a_parameter_that_could_be_any_of_several_is_named_only_by_the_file(choose, name):
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
    adam = torch.optim.Adam(choose(model[1]))
    for step in range(2):
        model(torch.randn(3)).sum().backward()
        adam.step()
        torch.save({"model": model.state_dict(), "adam": adam.state_dict()}, f"{step}.pt")
    parameters = {tensor.name: tensor.parameter for tensor in tensorkeep.track(".").tensors}
    assert parameters["adam.state.0.exp_avg"] == name


def test_stats_give_the_first_nan():
    weight = torch.zeros(1200, 1000)
    weight[1100, 3], weight[1150, 0], weight[2, 9] = torch.nan, torch.nan, torch.inf
    tensorkeep.save({"w": weight}, "m.safetensors")
    stats = json.loads(command("inspect", "m.safetensors", "--stats", "--json"))["tensors"][0]["stats"]
    assert (stats["first_nan"], stats["first_infinity"]) == ([1100, 3], [2, 9])


def test_a_page_replaces_only_a_page():
    for step in range(3):
        torch.save({"w": torch.ones(2)}, f"{step}.pt")
    assert "didn't write it" in command("track", "--html", "0.pt", "1.pt", "2.pt", status=2)
    for _ in range(2):
        tensorkeep.inspect("0.pt").save("page.html")


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    if browser.PROGRAM is None:
        pytest.skip("it needs Chromium")
    started = browser.Browser(tmp_path_factory.mktemp("profile"))
    yield started
    started.close()


@pytest.fixture
def shown(chromium):
    """Opens a page, and afterwards checks that it had no error and asked for nothing."""

    def show(page):
        page.save("page.html")
        chromium.open(Path("page.html"))
        return chromium

    yield show
    assert chromium.seen("Runtime.exceptionThrown") == chromium.seen("Log.entryAdded") == []
    assert len(chromium.seen("Network.requestWillBeSent")) == 1


def test_the_page_of_a_run_by_mouse_and_by_keyboard(shown):
    for step, state in train(18, go_bad):
        torch.save(state, f"step-{step}.pt")
    page = shown(tensorkeep.track(".").page())
    assert page.text("#detail h2") == "model.h.1.weight" and "First NaN[5, 7]" in page.text("#detail")
    page.click('td[title^="model.h.2.weight"]')
    assert "jumped at step-11.pt" in page.text("#detail")
    page.press("ArrowRight", "ArrowDown")
    assert page.text("#detail h2") == "model.h.3.bias"
    page.press("/", *"h.0 bias", "Enter")
    assert "model.h.0.bias" in page.text("#detail") and page.text("#matches") == "4 found"
    page.click("#theme")
    assert page.evaluate("getComputedStyle(document.body).colorScheme") == "dark"


@pytest.mark.parametrize(("shape", "block"), [((960, 960), "[500:510, 30:40]"), ((3, 25600), "[2, 11900:12000]")])
def test_one_outlier_shows_and_a_name_stays_text(shown, shape, block):
    name, weight = "</script><img src=x><!--", torch.randn(shape)
    weight.view(-1)[500 * 960 + 33 if shape[0] > 3 else 2 * 25600 + 11950] = -80
    page = shown(tensorkeep.inspect({name: weight}))
    assert page.text("#detail h2") == name and page.evaluate("document.images.length") == 0
    assert page.text("canvas + p") == f"{block} peaks at about -80"


def test_a_page_of_too_many_tensors_keeps_the_odd_one(shown):
    names = [f"{'long' * 1000}.{layer}.experts.{expert}" for layer in range(20) for expert in range(45)]
    weights = dict(zip(names, np.ones((len(names), 2), np.float32), strict=True))
    weights[names[-7]] *= 5
    page = shown(tensorkeep.inspect(weights))
    assert page.text("#detail h2") == names[-7] and "only counted" in page.text("#matches")
    assert page.evaluate("document.querySelectorAll('td[tabindex]').length") == 20


def test_the_page_of_a_diff_draws_the_change(shown):
    before = {"same": torch.ones(2), "w": torch.randn(8, 8), "gone": torch.ones(3)}
    after = {"same": torch.ones(2), "w": before["w"].clone()}
    after["w"][6, 1] += 2
    page = shown(tensorkeep.diff(before, after).page())
    assert page.text("canvas + p") == "[6, 1] peaks at about 2" and "goneremoved" in page.text("#findings")


def test_the_page_of_two_traces_leads_with_the_first_difference(shown):
    model, inputs = nn.Sequential(*(nn.Linear(8, 8) for _ in range(4))), torch.randn(5, 8)
    reference = tensorkeep.trace(model, inputs)
    model[2].weight.data *= 1.1
    comparison = tensorkeep.compare(reference, tensorkeep.trace(model, inputs))
    assert comparison._repr_html_().startswith("<iframe")
    page = shown(comparison.page())
    assert page.text("#detail h2") == "2" and "first value that differs" in page.text("#findings")


def test_a_batch_norm_that_settles_has_no_jump():
    for epoch, variance in enumerate([1, 6, 11, 12, 12.5, 13, 13.2]):
        torch.save({"norm.running_var": torch.full((4,), float(variance))}, f"epoch-{epoch}.pt")
    tracked = tensorkeep.track([f"epoch-{epoch}.pt" for epoch in range(7)])
    assert [tensor.since for tensor in tracked.tensors] == [None]
