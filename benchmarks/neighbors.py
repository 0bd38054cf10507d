"""Searches for nearest neighbours, and k-means."""

import torch
from sklearn.cluster import KMeans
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
    yield from _against_numpy(device, scale)


def _against_numpy(device, scale):
    """Yield the rows whose baseline is scikit-learn on NumPy."""

    def work(name, goal, method, X):
        there = torch.as_tensor(X, device=device)
        versions = {
            "hand": lambda: method()(X),
            "ours": Version(lambda: method()(there), switch),
        }
        return Work(name, goal, versions, waiter(device), max_rounds=7)

    X = RNG.standard_normal((max(100, int(5e4 * scale)), 100), dtype="float32")
    kmeans = KMeans(50, max_iter=20, tol=0, random_state=0)
    yield work(f"KMeans(50).fit, {len(X):.0e} x 100", 1.5, lambda: kmeans.fit, X)
    kmeans.fit(X)
    yield work(f"KMeans.predict, {len(X):.0e} x 100", 2, lambda: kmeans.predict, X)

    points = RNG.standard_normal((max(K, int(1e5 * scale)), 2))
    queries = RNG.standard_normal((max(1, int(5e3 * scale)), 2))
    tree = NearestNeighbors().fit(points)
    name = f"neighbours of {len(queries):.0e} among {len(points):.0e} x 2"
    yield work(name, 2, lambda: tree.kneighbors, queries)
