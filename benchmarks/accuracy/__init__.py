"""Accuracy of the recipes, their controls and their parts."""
