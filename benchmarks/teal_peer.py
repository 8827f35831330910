"""Times a checkout of the authors' Teal on a case from `teal_speed`, in their environment."""

import json
import sys
import tempfile

import networkx as nx
import numpy as np
import torch

from benchmarks.measure import cold_and_warm, peak_gigabytes, timed

_PATIENCE = 30  # Seconds. Warming up cannot matter to a call that takes longer.


def main(checkout: str, case_path: str) -> None:
    sys.path.insert(0, checkout)
    from lib.teal_actor import TealActor
    from lib.teal_env import TealEnv

    case, device = np.load(case_path), torch.device("cuda" if torch.cuda.is_available() else "cpu")
    table, capacities = torch.tensor(case["table"]), torch.tensor(case["capacities"]).float()
    k, links = table.shape[1], len(capacities)

    class Given(TealEnv):
        """Takes our arrays in place of files. Its own set-up loops over every hop in Python."""

        def _read_graph_json(self, _: str) -> nx.DiGraph:
            return nx.DiGraph([(a, b, {"capacity": 1}) for a, b in case["ends"].T.tolist()])

        def _read_obs(self) -> torch.Tensor:
            demands = torch.tensor(case["demands"]).float().repeat_interleave(k)
            return torch.cat([capacities, demands]).to(device)

        def get_topo_matrix(self, *_: object) -> tuple[torch.Tensor, ...]:
            rows = table.flatten(0, 1)
            crossings = torch.stack([(rows >= 0).nonzero()[:, 0], rows[rows >= 0]]).to(device)
            edges = crossings + torch.tensor([[links], [0]], device=device)
            edges = torch.cat([edges, edges.flip(0)], dim=1)
            scale = edges[0].bincount().float().rsqrt()
            return edges, scale[edges[0]] * scale[edges[1]], crossings

    splits = [(0, 1)] * 3
    environment = Given("total_flow", "", [], k, True, "min-hop", 1.0, *splits, 0, device)
    with tempfile.TemporaryDirectory() as empty:
        actor = TealActor(environment, 6, empty, False, device).eval()

    def route() -> torch.Tensor:
        """The stages that their own test times."""
        flows = environment.transform_raw_action(actor.act(environment.obs))
        flows = environment.ADMM.tune_action(environment.obs, flows, int(case["admm_steps"]))
        return environment.round_action(flows).cpu()

    _, seconds = timed(route)
    if seconds < _PATIENCE:
        _, seconds = cold_and_warm(route)
    peak = torch.cuda.max_memory_allocated() / 1e9 if device.type == "cuda" else peak_gigabytes()
    print(json.dumps([1e3 * seconds, None, peak]))


if __name__ == "__main__":
    main(*sys.argv[1:])
