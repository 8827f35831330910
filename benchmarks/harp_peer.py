"""Times a checkout of the authors' HARP on a case from `harp_speed`, in their environment."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import torch

from benchmarks.measure import cold_and_warm, timed

_PATIENCE = 30  # Seconds. Warming up cannot matter to a call that takes longer.


def main(checkout: str, case_path: str) -> None:
    sys.path.insert(0, checkout)
    from frameworks.harp_system import HARP
    from utils.training_utils import loss_mlu

    case, device = np.load(case_path), "cuda" if torch.cuda.is_available() else "cpu"
    if device != "cpu":  # Setting a default slows every operation down a little.
        torch.set_default_device(device)
    _, k, width = case["table"].shape
    table, ends = (
        torch.tensor(case["table"]).long().view(-1, width),
        torch.tensor(case["ends"]).long(),
    )
    capacities = torch.tensor(case["capacities"]).float()
    features = torch.stack([ends[1].bincount().float(), ends[0].bincount(capacities).float()], 1)
    tunnel, position = (table >= 0).nonzero().T
    crossings = torch.stack([tunnel, table[tunnel, position]])
    incidence = torch.sparse_coo_tensor(
        crossings, torch.ones(len(tunnel)), (len(table), len(capacities))
    ).coalesce()
    hops = (table >= 0).sum(1)
    members = {length: (hops == length).nonzero()[:, 0] for length in hops.unique().tolist()}
    by_length = {length: table[rows, :length] for length, rows in members.items()}
    demands = torch.tensor(case["demands"]).float().repeat_interleave(k)[None, :, None]
    settings = SimpleNamespace(
        num_gnn_layers=3,
        num_transformer_layers=2,
        num_mlp1_hidden_layers=1,
        num_mlp2_hidden_layers=1,
        num_for_loops=7,
        num_heads=0,
        num_paths_per_pair=k,
        dropout=0.0,
        checkpoint=0,
        device=device,
        dtype=torch.float32,
    )
    model = HARP(settings)
    optimizer = torch.optim.Adam(model.parameters())

    def forward(demands: torch.Tensor) -> torch.Tensor:
        network = features[None], ends, capacities[None], table
        return model(settings, *network, demands, demands, incidence, by_length, members)

    def update() -> None:
        batch = demands.repeat(int(case["batch"]), 1, 1)
        optimizer.zero_grad()
        loss_mlu(forward(batch), torch.ones(len(batch)))[0].backward()
        optimizer.step()
        next(model.parameters()).sum().item()  # Waits for the device.

    seconds = {}
    model.eval()
    # Only with `dynamic` off does it keep the transformer's output from one call to the next.
    for name, dynamic in [("new capacities, ms", 1), ("new matrix, ms", 0)]:
        settings.mode, settings.dynamic = "test", dynamic
        with torch.no_grad():
            _, seconds[name] = timed(lambda: forward(demands).cpu())
            if seconds[name] > _PATIENCE:
                break
            _, seconds[name] = cold_and_warm(lambda: forward(demands).cpu())
    if case["batch"]:
        settings.mode = "train"
        model.train()
        _, seconds["training step, ms"] = cold_and_warm(update)
    print(json.dumps({name: 1e3 * value for name, value in seconds.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
