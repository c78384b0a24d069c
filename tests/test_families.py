"""One contract, for every kind of model."""

import onnxruntime
import pytest
import timm
import torch
from torch import nn
from zoo import SIZE, ZOO, Frozen, plain, probabilities

from unspur import InputError
from unspur.dac.attribution import fine_maps, last_block_maps, token_likeness
from unspur.models import files
from unspur.models.export import save_onnx, trace_backbone
from unspur.models.heads import Head


def loaded(name):
    torch.manual_seed(0)
    network = ZOO[name][0]()
    classifier = files.load(network, image_size=SIZE).classifier
    return network.eval(), classifier, torch.randn(3, *classifier.preprocessing.input_size)


@pytest.mark.parametrize("name", ZOO)
def test_each_kind_gives_its_logits_and_maps_and_takes_a_new_head(name, tmp_path):
    network, classifier, images = loaded(name)
    _, library, last, fine = ZOO[name]
    assert classifier.library == library
    assert classifier.is_transformer == name.endswith(("vit", "deit", "swin"))
    assert classifier.taps.fine.attended == classifier.is_transformer
    assert classifier.taps.last.attended == name.endswith(("vit", "deit"))
    torch.testing.assert_close(classifier.logits(images).softmax(1), probabilities(network, images))

    head = Head(torch.randn_like(classifier.head.weight), torch.randn(classifier.outputs))
    changed = classifier.with_head(head)
    for maps, grid in ((last_block_maps(changed, images), last), (fine_maps(changed, images), fine)):
        assert maps.shape == (3, *grid)
        assert (maps.amax((1, 2)) > maps.amin((1, 2))).all()

    embeddings = classifier.embed(images)
    if changed.has_added_bias:
        changed = changed.with_bias_folded(embeddings)
    files.save(changed, tmp_path)
    reloaded = files.reload(changed, tmp_path).network
    assert type(reloaded) is type(network)
    assert reloaded.state_dict().keys() == network.state_dict().keys()
    torch.testing.assert_close(probabilities(reloaded, images), head(embeddings).softmax(1), rtol=1e-3, atol=1e-3)

    trainable = classifier.network.train().requires_grad_(True)
    classifier.logits(images)[:, 0].sum().backward()
    assert all(layer.weight.grad.any() for layer in classifier.head_layers)
    assert name == "frozen" or next(each for each in trainable.parameters() if each.ndim > 1).grad is not None


@pytest.mark.parametrize("name", ["convnext", "distilled deit", "swin", "hf vit", "lenet", "frozen"])
def test_onnx_takes_any_batch_size_and_holds_no_local_paths(name, tmp_path):
    _, classifier, images = loaded(name)
    save_onnx(classifier, trace_backbone(classifier), tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for batch in (images[:1], images):
        (logits,) = session.run(["logits"], {"images": batch.numpy()})
        torch.testing.assert_close(torch.from_numpy(logits), classifier.logits(batch), rtol=1e-3, atol=1e-4)
    assert timm.__path__[0].encode() not in (tmp_path / "model.onnx").read_bytes()


def test_a_cnns_last_maps_differentiate_none_of_its_convolutions():
    _, classifier, images = loaded("resnet")
    tracked = []
    for layer in classifier.network.modules():
        if isinstance(layer, nn.Conv2d):
            layer.register_forward_hook(lambda module, inputs, output: tracked.append(output.requires_grad))
    last_block_maps(classifier, images)
    assert tracked
    assert not any(tracked)


@pytest.mark.parametrize("name", ["vit", "distilled deit", "swin", "hf vit", "hf swin"])
def test_tokens_are_put_back_where_their_patches_were(name):
    _, classifier, images = loaded(name)
    images = images[:1].repeat(2, 1, 1, 1)
    images[1, :, 32:48, :16] += 3
    tap = classifier.taps.last
    first, second = tap.as_map(classifier.tapped(images, tap)[1])
    assert divmod(int((first - second).norm(dim=0).argmax()), 2) == (2, 0)


def test_one_sensitive_token_marks_the_tokens_like_it():
    inside = torch.tensor([[True, True, False], [True, False, False]])
    activations = torch.where(inside, *torch.eye(4)[:2, :, None, None])[None]
    gradients = torch.zeros_like(activations)
    gradients[0, 3, 0, 0] = -1
    assert torch.equal(token_likeness(activations, gradients)[0] > 0, inside)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: plain(3, nn.ReLU()), "final linear layer"),
        (lambda: plain(3, nn.Tanh()), "final linear layer"),
        (lambda: nn.Sequential(nn.Conv2d(3, 3, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten()), "final linear layer"),
        (lambda: nn.Linear(7, 3), "cannot run on 224x224"),
        (lambda: Frozen(detach=True), "No gradient"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_on_loading(build, cause):
    with pytest.raises(InputError, match=cause):
        files.load(build()).classifier.check_repairable()
