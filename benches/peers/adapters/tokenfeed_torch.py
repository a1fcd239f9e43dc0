import tokenfeed.torch

from . import tokenfeed_numpy

TITLE = "tokenfeed, PyTorch"
HOW = "`tokenfeed.torch.Loader`, which gives tensors."
PACKAGES = ["tokenfeed", "torch"]
RESUMES = True
SETTINGS = tokenfeed_numpy.SETTINGS
PACKED = tokenfeed_numpy.PACKED


class Loader(tokenfeed_numpy.Loader):
    loader_class = tokenfeed.torch.Loader


class PackedLoader(tokenfeed_numpy.PackedLoader):
    loader_class = tokenfeed.torch.Loader
