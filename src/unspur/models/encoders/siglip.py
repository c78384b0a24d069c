"""SigLIP (Zhai et al., 2023), which embeds images and text in one space.

Its weights are published in transformers' format, whose image classifier drops the attention pool. So the image tower
is loaded into timm's network. The text tower has the same blocks, which spares importing transformers.
"""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
from safetensors import safe_open
from timm.models.vision_transformer import Block
from tokenizers import Tokenizer
from torch import Tensor, nn

from unspur.downloads import fetch_files
from unspur.models import files
from unspur.models.encoders import Encoder
from unspur.models.preprocessing import Preprocessing

NAME, REPOSITORY, MEGABYTES = "SigLIP", "google/siglip-base-patch16-224", 815
ARCHITECTURE = "vit_base_patch16_siglip_224"
PREPROCESSING = Preprocessing((3, 224, 224), "bicubic", (0.5,) * 3, (0.5,) * 3)
TEMPLATES = ("a photo of {}.", "{}")
_HEAD_WIDTH, _END_OF_TEXT, _TEXT_BATCH = 64, 1, 32
_TIMM_NAMES = {
    r"encoder\.layers": "blocks",
    r"layer_norm(\d)": r"norm\1",
    r"self_attn\.out_proj": "attn.proj",
    r"embeddings\.patch_embedding": "patch_embed.proj",
    r"embeddings\.position_embedding\.weight": "pos_embed",
    r"post_layernorm|final_layer_norm": "norm",
    r"head\.probe": "attn_pool.latent",
    r"head\.attention\.out_proj": "attn_pool.proj",
    r"head\.layernorm": "attn_pool.norm",
    r"head\.mlp": "attn_pool.mlp",
}


def siglip() -> Encoder:
    weights, vocabulary = fetch_files(NAME, REPOSITORY, ["model.safetensors", "tokenizer.json"], MEGABYTES)
    state = _tower(weights, "vision_model.")
    for part in ("weight", "bias"):
        joined = state.pop(f"head.attention.in_proj_{part}")
        state[f"attn_pool.q.{part}"], state[f"attn_pool.kv.{part}"] = joined.tensor_split([len(joined) // 3])
    with torch.device("meta"):  # drawing 93 million random weights would take seconds
        network: Any = timm.create_model(ARCHITECTURE, num_classes=0)
    network.load_state_dict(state, assign=True)
    return Encoder(NAME, files.as_backbone(network, PREPROCESSING), partial(_embed_names, weights, vocabulary))


def embed_texts(weights: Path, vocabulary: Path, texts: Sequence[str]) -> Tensor:
    """Unit vectors (N, D)."""
    state = _tower(weights, "text_model.")
    _, length, width = state["pos_embed"].shape
    depth = sum(key.endswith("attn.qkv.bias") for key in state)
    layers: dict[str, Any] = {"norm_layer": partial(nn.LayerNorm, eps=1e-6), "act_layer": partial(nn.GELU, "tanh")}
    with torch.device("meta"):
        blocks = nn.Sequential(*(Block(width, width // _HEAD_WIDTH, qkv_bias=True, **layers) for _ in range(depth)))
        tower = nn.ModuleDict({"blocks": blocks, "norm": layers["norm_layer"](width), "head": nn.Linear(width, width)})
    words, positions = state.pop("embeddings.token_embedding.weight"), state.pop("pos_embed")
    tower.load_state_dict(state, assign=True)

    tokenizer = Tokenizer.from_file(str(vocabulary))
    tokenizer.enable_truncation(length)
    tokenizer.enable_padding(pad_id=_END_OF_TEXT, length=length)  # it was trained so, and reads the last position
    tokens = torch.tensor([tokenizer.encode(text).ids for text in texts])
    with torch.no_grad():
        last = torch.cat([blocks(words[batch] + positions)[:, -1] for batch in tokens.split(_TEXT_BATCH)])
        return F.normalize(tower["head"](tower["norm"](last)))


def _embed_names(weights: Path, vocabulary: Path, names: Sequence[str]) -> Tensor:
    # The tokenizer drops punctuation, which would run the words of `pole_vaulting` together.
    phrases = [re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).strip() for name in names]
    texts = [template.format(phrase) for phrase in phrases for template in TEMPLATES]
    return F.normalize(embed_texts(weights, vocabulary, texts).unflatten(0, (len(names), -1)).mean(1))


def _tower(weights: Path, prefix: str) -> dict[str, Tensor]:
    """One tower's weights, under timm's names."""
    state = {}
    with safe_open(weights, "pt") as file:
        for key in filter(lambda key: key.startswith(prefix), file.keys()):
            name = key.removeprefix(prefix)
            for pattern, replacement in _TIMM_NAMES.items():
                name = re.sub(pattern, replacement, name)
            state[name] = file.get_tensor(key)
    for name in [name for name in state if "self_attn.q_proj" in name]:
        parts = [state.pop(name.replace("q_proj", f"{part}_proj")) for part in "qkv"]
        state[name.replace("self_attn.q_proj", "attn.qkv")] = torch.cat(parts)
    return state | {"pos_embed": state["pos_embed"][None]}
