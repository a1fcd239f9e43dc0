import tokenfeed.torch

from . import tokenfeed_numpy

TITLE = "tokenfeed, PyTorch"
HOW = "`tokenfeed.torch.Loader`, which gives tensors."
PACKAGES = ["tokenfeed", "torch"]
RESUMES = True
SETTINGS = tokenfeed_numpy.SETTINGS


class Loader(tokenfeed_numpy.Loader):
    loader_class = tokenfeed.torch.Loader
