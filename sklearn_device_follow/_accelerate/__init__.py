"""The accelerator: our own fits and predictions, offloading and batches."""
