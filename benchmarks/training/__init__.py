"""The same FedMRL work on this simulator, on Flower and on plain PyTorch."""
