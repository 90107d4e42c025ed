"""The methods that FedMRL is compared with, one in each file. `simulator/methods.py` lists them by name."""
