"""Nearest neighbours of device queries, among points that were fitted on the host."""

import torch
from sklearn.neighbors import NearestNeighbors

from .timing import Version, Work
from .work import RNG, switch, waiter

K = 10
CHUNK = 1000  # queries at a time, for the version by hand


def neighbors(device, scale):
    points = RNG.standard_normal((max(K, int(1e5 * scale)), 128), dtype="float32")
    queries = RNG.standard_normal((max(1, int(1e4 * scale)), 128), dtype="float32")
    model = NearestNeighbors(n_neighbors=K).fit(points)
    X, Y = (torch.as_tensor(array, device=device) for array in (queries, points))

    def by_hand():
        found = [torch.cdist(rows, Y).topk(K, largest=False) for rows in X.split(CHUNK)]
        return tuple(torch.cat(parts) for parts in zip(*found, strict=True))

    versions = {"hand": by_hand, "ours": Version(lambda: model.kneighbors(X), switch)}
    name = f"neighbours of {len(X):.0e} among {len(Y):.0e} x 128"
    yield Work(name, 1.2, versions, waiter(device), max_rounds=5)
