"""
Classify a network's embeddings on its device
=============================================

We train a small autoencoder on the digits, and classify its embeddings with
scikit-learn. A guard proves that they never leave the device.
"""

import matplotlib.pyplot as plt
import torch
from sklearn.datasets import load_digits
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sklearn_device_follow as sdf

place = sdf.Placement("torch", "auto")
images, digits = load_digits(return_X_y=True)
train, test, y_train, y_test = train_test_split(images / 16, digits, random_state=0)
train, test = sdf.move_to(place, train, test, dtype="float32")

torch.manual_seed(0)
encoder = torch.nn.Sequential(
    torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 24)
)
autoencoder = torch.nn.Sequential(encoder, torch.nn.Linear(24, 64)).to(place.device)
optimizer = torch.optim.Adam(autoencoder.parameters(), lr=0.01)
for _ in range(300):
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(autoencoder(train), train).backward()
    optimizer.step()

with torch.no_grad():
    X_train, X_test = encoder(train), encoder(test)

# %%
# Vectors may cross: the labels going up, the predictions coming down. Any matrix that
# tried to would raise.

model = sdf.FollowXTransformer(
    make_pipeline(StandardScaler(), LinearDiscriminantAnalysis())
)
with sdf.forbid_transfers(allow=lambda transfer: len(transfer.shape) < 2):
    accuracy = model.fit(X_train, y_train).score(X_test, y_test)
    projected = model.transform(X_test)
print(f"Accuracy on {sdf.placement_of(projected)}: {accuracy:.3f}")

# %%
# Only the plot needs the host.

points = sdf.move_to(y_test, projected[:, :2])
scatter = plt.scatter(*points.T, c=y_test, cmap="tab10", s=12)
plt.legend(*scatter.legend_elements(), title="digit", ncols=2)
plt.title("The test digits on the first two discriminant axes")
plt.show()
