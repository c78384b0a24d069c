"""The loops that a user would write with timm and a DataLoader, for benchmarks/loops.py to time."""

import json
import sys
from pathlib import Path

import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset


class Images(Dataset):
    def __init__(self, rows: list[tuple[str, int]], preprocessing: dict) -> None:
        self.rows, self.transform = rows, timm.data.create_transform(**preprocessing)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        path, label = self.rows[index]
        return self.transform(Image.open(path).convert("RGB")), label


def predict(network: torch.nn.Module, images: Images, device: str) -> list[int]:
    network.eval()
    with torch.no_grad():
        batches = DataLoader(images, 64, num_workers=2)
        return torch.cat([network(batch.to(device)).argmax(1) for batch, _ in batches]).tolist()


def train(network: torch.nn.Module, images: Images, device: str, epochs: int, rate: float) -> None:
    batches = DataLoader(images, 32, shuffle=True, num_workers=2, drop_last=True)
    optimiser = torch.optim.AdamW(network.parameters(), rate)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, rate, epochs * len(batches), pct_start=0.1, cycle_momentum=False
    )
    for _ in range(epochs):
        for batch, labels in batches:
            torch.nn.functional.cross_entropy(network(batch.to(device)), labels.to(device)).backward()
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()


def main() -> None:
    job, device = json.loads(Path(sys.argv[1]).read_bytes()), "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(job.get("seed", 0))
    network = timm.create_model(job["model"], pretrained=True, num_classes=job["classes"]).to(device)
    if "train" in job:
        train(network, Images(job["train"], job["preprocessing"]), device, job["epochs"], job["learning_rate"])
    print(json.dumps(predict(network, Images(job["predict"], job["preprocessing"]), device)))


if __name__ == "__main__":
    main()
