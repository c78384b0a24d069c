"""Train a starting model as a user's plain loop would, and save it as a timm folder.

    python benchmarks/start.py DATA OUT --epochs N

It is resnet18.tv_in1k at the images' own size: SGD at 0.001, momentum 0.9, weight decay 0.001, batches of 32, and
mirrors on square images. It computes in bf16 where the device has that.
"""

import argparse
from pathlib import Path

import timm
import torch
from PIL import Image
from timm.models import save_for_hf
from torchvision.transforms.functional import pil_to_tensor

from unspur.cli.memory import tune_memory
from unspur.data.layouts import read_data
from unspur.engine.devices import mixed_precision, pick_device
from unspur.models.preprocessing import Preprocessing


def train_start(data: Path, out: Path, epochs: int) -> None:
    torch.manual_seed(0)
    found, device = read_data(data), pick_device(None)
    rows = found.part("train")
    pixels = torch.stack([pil_to_tensor(Image.open(row.source).convert("RGB")) for row in rows])
    labels = torch.tensor([found.classes.index(row.label) for row in rows])
    preprocessing = Preprocessing(tuple(pixels.shape[1:]))
    network = timm.create_model("resnet18.tv_in1k", pretrained=True, num_classes=len(found.classes))
    network.to(device, memory_format=torch.channels_last).train()
    optimiser = torch.optim.SGD(network.parameters(), 1e-3, 0.9, weight_decay=1e-3)
    for _ in range(epochs):
        for batch in torch.randperm(len(rows)).tensor_split(len(rows) // 32):
            images = preprocessing.normalise(pixels[batch])
            if images.shape[2] == images.shape[3]:
                images = torch.where(torch.rand(len(batch), 1, 1, 1) < 0.5, images.flip(3), images)
            with mixed_precision(device):
                logits = network(images.to(device, memory_format=torch.channels_last))
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(logits.float(), labels[batch].to(device)).backward()
            optimiser.step()
    network.to("cpu", memory_format=torch.contiguous_format)
    names = {"label_names": list(found.classes)}
    save_for_hf(network, str(out), safe_serialization=True, model_config=names, data_config=preprocessing.config())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--epochs", type=int, required=True)
    tune_memory()
    train_start(**vars(parser.parse_args()))
