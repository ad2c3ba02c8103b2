"""Reproducing the projector's constants from measurements. It needs scikit-learn, of the dev extra."""
