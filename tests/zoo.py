"""Tiny models with random weights: one of each family, and one for each way in which a module can be odd."""

import timm
import torch
import torch.nn.functional as F
import torchvision
import transformers
from torch import nn


def convolutions(channels=3):
    relu = nn.ReLU(inplace=True)  # one module in several places
    sizes = [(channels, 8), (8, 16), (16, 16)]
    return [layer for a, b in sizes for layer in (nn.Conv2d(a, b, 3, 2, 1), nn.BatchNorm2d(b), relu)]


def plain(outputs=3, *after, bias=True):
    return nn.Sequential(*convolutions(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, outputs, bias), *after)


class OneLogit(nn.Module):
    def __init__(self):
        super().__init__()
        self.out = nn.Linear(16, 1)  # declared first, and called last
        self.body = nn.Sequential(*convolutions())

    def forward(self, images):
        return self.out(self.body(images).mean((2, 3))).squeeze(1).sigmoid()


class LeNet(nn.Module):
    """It takes one size and one channel, and its view fails on channels-last tensors."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.out = nn.Conv2d(1, 4, 3, 4), nn.Conv2d(4, 4, 3, 2, 1), nn.Linear(4 * 8 * 4, 3)

    def forward(self, images):
        return F.log_softmax(self.out(self.second(self.first(images).relu()).view(-1, 4 * 8 * 4)), 1)


class Frozen(nn.Module):
    def __init__(self, detach=False):
        super().__init__()
        self.body, self.out, self.detach = nn.Sequential(*convolutions()), nn.Linear(16, 3), detach

    def forward(self, images):
        with torch.no_grad():
            features = self.body(images).mean((2, 3))
        return {"logits": self.out(features.detach() if self.detach else features)}


def from_timm(name, **options):
    return lambda: timm.create_model(name, num_classes=3, **options)


def hugging_face(family, **options):
    config = getattr(transformers, f"{family}Config")(num_labels=options.pop("num_labels", 3), **options)
    suffix = "WithTeacher" if family == "DeiT" else ""
    return getattr(transformers, f"{family}ForImageClassification{suffix}")(config)


SIZE = (64, 32)
THIN = {"embed_dim": 24, "depth": 3, "img_size": SIZE}
ENCODER = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 32}
RESNET = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}

# name: how to build it, the library it is saved by, and its last and fine grids at SIZE
ZOO = {
    "resnet": (from_timm("resnet10t"), "timm", (2, 1), (8, 4)),
    "convnext": (from_timm("test_convnext"), "timm", (2, 1), (8, 4)),
    "efficientnet": (from_timm("test_efficientnet"), "timm", (2, 1), (8, 4)),
    "mobilenet": (from_timm("mobilenetv3_small_050"), "timm", (2, 1), (8, 4)),
    "conv head": (from_timm("resnetv2_18"), "timm", (2, 1), (8, 4)),
    "hrnet": (from_timm("hrnet_w18_small"), "timm", (2, 1), (16, 8)),
    "vit": (from_timm("test_vit", img_size=SIZE), "timm", (4, 2), (4, 2)),
    "distilled deit": (from_timm("deit_tiny_distilled_patch16_224", **THIN), "timm", (4, 2), (4, 2)),
    "swin": (
        from_timm("swin_tiny_patch4_window7_224", embed_dim=12, depths=(1, 1, 2), num_heads=(1, 2, 2), img_size=SIZE),
        "timm",
        (4, 2),
        (8, 4),
    ),
    "torchvision": (lambda: torchvision.models.shufflenet_v2_x0_5(num_classes=3), "torchvision", (2, 1), (8, 4)),
    "hf resnet": (lambda: hugging_face("ResNet", **RESNET), "transformers", (8, 4), (8, 4)),
    "hf vit": (lambda: hugging_face("ViT", image_size=SIZE, **ENCODER), "transformers", (4, 2), (4, 2)),
    "hf deit": (lambda: hugging_face("DeiT", image_size=SIZE, **ENCODER), "transformers", (4, 2), (4, 2)),
    "hf swin": (
        lambda: hugging_face("Swin", image_size=SIZE, embed_dim=8, depths=[1] * 3, num_heads=[1] * 3, window_size=2),
        "transformers",
        (4, 2),
        (8, 4),
    ),
    "softmax": (lambda: plain(3, nn.Softmax(1)), "custom", (8, 4), (8, 4)),
    "no bias": (lambda: plain(bias=False), "custom", (8, 4), (8, 4)),
    "one logit": (OneLogit, "custom", (8, 4), (8, 4)),
    "lenet": (LeNet, "custom", (8, 4), (8, 4)),
    "frozen": (Frozen, "custom", (8, 4), (8, 4)),
    "no convolutions": (lambda: nn.Sequential(nn.Flatten(), nn.Linear(3 * 64 * 32, 3)), "custom", SIZE, SIZE),
}


def probabilities(network, images):
    """The network's own answer, whichever form it gives that in."""
    output = network(images)
    output = (output["logits"] if isinstance(output, dict) else output).view(len(images), -1)
    if isinstance(network, OneLogit):
        return torch.cat([1 - output, output], 1)
    return output if isinstance(list(network.modules())[-1], nn.Softmax) else output.softmax(1)
