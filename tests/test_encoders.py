"""The real encoders, and how they are fetched."""

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
import transformers
from huggingface_hub import constants
from PIL import Image
from sklearn.datasets import load_sample_images
from tokenizers import Tokenizer

import unspur
from unspur import InputError, downloads
from unspur.data.ingredients import MNIST, _download
from unspur.downloads import UnavailableError, _answers, fetch_files
from unspur.models import files
from unspur.models.encoders import dinov2, siglip
from unspur.models.encoders.dinov2 import PREPROCESSING

CREATE_MODEL = timm.create_model
PHOTOS = [Image.fromarray(photo) for photo in load_sample_images().images]


@pytest.fixture
def real(monkeypatch):
    """Takes the stand-ins away, and skips the test only if an encoder is absent and there is no network."""

    def fetch(*arguments):
        try:
            return fetch_files(*arguments)
        except UnavailableError:
            if downloads.downloads_are_off() or not _answers():
                pytest.skip("there is no network")
            raise

    monkeypatch.setattr(downloads, "_answers", _answers)
    monkeypatch.setattr(timm, "create_model", CREATE_MODEL)
    monkeypatch.setattr(dinov2, "PREPROCESSING", PREPROCESSING)
    for module in (dinov2, siglip):
        monkeypatch.setattr(module, "fetch_files", fetch)
    return fetch


def batch_for(classifier, pictures):
    return classifier.preprocessing.normalise(torch.stack(list(map(classifier.preprocessing.pixels, pictures))))


@torch.no_grad()
def test_siglip_is_the_published_model_and_reads_class_names(real, tmp_path):
    encoder, texts = siglip.siglip(), ["a photo of a temple.", "an orange flower"]
    images = batch_for(encoder.classifier, PHOTOS)
    weights, vocabulary = real(siglip.NAME, siglip.REPOSITORY, ["model.safetensors", "tokenizer.json"], 0)
    published = transformers.SiglipModel.from_pretrained(siglip.REPOSITORY).eval()
    ids = [Tokenizer.from_file(str(vocabulary)).encode(text).ids for text in texts]
    expected = published(torch.tensor([each + [1] * (64 - len(each)) for each in ids]), images)
    embeddings = encoder.classifier.embed(images)
    assert F.cosine_similarity(embeddings, expected.image_embeds).min() > 0.9999
    torch.testing.assert_close(siglip.embed_texts(weights, vocabulary, texts), expected.text_embeds, atol=1e-4, rtol=0)
    assert (embeddings @ encoder.embed_names(["ChineseTemple", "orange_flower"]).T).argmax(1).tolist() == [0, 1]

    files.save(encoder.classifier, tmp_path)
    plain = timm.create_model(f"local-dir:{tmp_path}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(plain))
    torch.testing.assert_close(plain(transform(PHOTOS[0])[None]), encoder.classifier.logits(images[:1]))


def test_dinov2_as_a_backbone_loads_in_plain_timm(real, start, tmp_path):
    random = np.random.default_rng(0)

    def crops(count):
        corners = random.integers(150, size=(count, 2)).tolist()
        whole = [*PHOTOS, PHOTOS[0].convert("L").convert("RGB")]
        return [(whole[at % 3].crop((x, y, x + 270, y + 270)), at % 3) for at, (x, y) in enumerate(corners)]

    data, settings = {"train": crops(18), "val": crops(12)}, {"foreground": False, "low_precision": False, "alphas": 1}
    result = unspur.repair(data, start, tmp_path, backbone="dinov2", settings=settings)
    assert result.validation.after.plain > 0.9
    plain = timm.create_model(f"local-dir:{result.out / 'model'}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(plain))
    assert [int(plain(transform(image)[None]).argmax()) for image, _ in crops(3)] == [0, 1, 2]
    assert (result.out / "model.onnx").exists()


def test_one_variable_turns_every_download_off(monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    for attempt in (
        lambda: fetch_files("SigLIP", "someone/some-model", ["model.safetensors"], 1),
        lambda: files.load("torchvision:resnet18"),
        lambda: files.load("resnet18.tv_in1k"),
        lambda: _download(MNIST),
    ):
        with pytest.raises(InputError, match="HF_HUB_OFFLINE turns downloads off"):
            attempt()


def test_a_download_is_announced_with_its_size(monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(downloads, "hf_hub_download", lambda repository, name: tmp_path / name)
    with caplog.at_level("INFO", "unspur"):
        assert fetch_files("SigLIP", "someone/some-model", ["weights"], 815) == [tmp_path / "weights"]
    assert "Fetching SigLIP (815 MB)" in caplog.text
