"""Blocks, layers, losses and small networks, each called once or twice."""

import pytest
import torch
from monai import losses
from monai.networks import blocks, layers, nets

IMAGE, TOKENS = (2, 4, 6, 6), (2, 5, 8)

SHAPED = {
    "convolution": (lambda: blocks.Convolution(2, 4, 4, dropout=0.1), IMAGE),
    "residual": (lambda: blocks.ResidualUnit(2, 4, 6, strides=2), IMAGE),
    "squeeze": (lambda: blocks.ChannelSELayer(2, 4), IMAGE),
    "residual squeeze": (lambda: blocks.ResidualSELayer(2, 4), IMAGE),
    "aspp": (lambda: blocks.SimpleASPP(2, 4, 2, (1, 3), (1, 2)), IMAGE),
    "pools": (lambda: blocks.MaxAvgPool(2, 2), IMAGE),
    "upsample": (lambda: blocks.UpSample(2, 4, 2, mode="nontrainable"), IMAGE),
    "subpixel": (lambda: blocks.SubpixelUpsample(2, 4, 2), IMAGE),
    "dynunet": (lambda: blocks.UnetResBlock(2, 4, 6, 3, 1, "instance"), IMAGE),
    "head": (lambda: blocks.UnetOutBlock(2, 4, 2), IMAGE),
    "swish": (blocks.Swish, TOKENS),
    "efficient swish": (blocks.MemoryEfficientSwish, TOKENS),
    "mish": (blocks.Mish, TOKENS),
    "geglu": (blocks.GEGLU, TOKENS),
    "transformer": (lambda: blocks.TransformerBlock(8, 16, 2), TOKENS),
    "patches": (lambda: blocks.PatchEmbeddingBlock(4, 6, 3, 8, 2, spatial_dims=2), IMAGE),
    "gaussian": (lambda: layers.GaussianFilter(2, 1.0), IMAGE),
    "savitzky": (lambda: layers.SavitzkyGolayFilter(3, 1), IMAGE),
    "median": (lambda: layers.MedianFilter(1, spatial_dims=2), IMAGE),
    "hilbert": (layers.HilbertTransform, TOKENS),
    "drop path": (lambda: layers.DropPath(0.2), TOKENS),
    "pad": (lambda: layers.ChannelPad(2, 4, 6), IMAGE),
    "unet": (lambda: nets.UNet(2, 1, 2, (2, 4), (2,)), (2, 1, 8, 8)),
    "segresnet": (lambda: nets.SegResNet(2, 8, blocks_down=(1, 1), blocks_up=(1,)), (2, 1, 4, 4)),
    "regressor": (lambda: nets.Regressor((1, 8, 8), (2,), (2, 4), (2, 2)), (2, 1, 8, 8)),
    "dense": (lambda: nets.FullyConnectedNet(8, 2, [6]), (3, 8)),
}


@pytest.mark.parametrize("name", SHAPED)
def test_keeps_the_batch(name):
    build, shape = SHAPED[name]
    with torch.no_grad():
        assert len(build().eval()(torch.randn(shape))) == shape[0]


def test_warps():
    image = torch.rand(2, 1, 6, 6)
    assert blocks.Warp()(image, torch.randn(2, 2, 6, 6)).shape == image.shape
    theta = torch.eye(2, 3) + torch.randn(2, 2, 3) / 10
    assert layers.AffineTransform()(image, theta).shape == image.shape


@pytest.mark.parametrize(
    "kind",
    [losses.DiceLoss, losses.GeneralizedDiceLoss, losses.TverskyLoss, losses.DiceCELoss],
)
def test_segmentation_loss(kind):
    logits = torch.randn(2, 3, 6, 6, requires_grad=True)
    kind(to_onehot_y=True, softmax=True)(logits, torch.randint(3, (2, 1, 6, 6))).backward()
    assert logits.grad.any()


def test_focal_loss():
    assert losses.FocalLoss()(torch.randn(2, 1, 6, 6), torch.randint(2, (2, 1, 6, 6)).float()) > 0


def test_registration_losses():
    moving, fixed = torch.rand(2, 1, 8, 8), torch.rand(2, 1, 8, 8)
    assert losses.LocalNormalizedCrossCorrelationLoss(2)(moving, fixed) < 0
    assert losses.GlobalMutualInformationLoss(num_bins=5)(moving, fixed).isfinite()
    assert losses.SSIMLoss(2, win_size=3)(moving, fixed) > 0
    assert losses.BendingEnergyLoss()(torch.randn(2, 2, 6, 6)) > 0
    assert losses.ContrastiveLoss()(torch.randn(3, 4), torch.randn(3, 4)) > 0
