"""A text-conditioned UNet, an autoencoder and a diffusion transformer, at their smallest."""

import diffusers
import torch
from diffusers.models import attention, embeddings, normalization


def test_unet():
    unet = diffusers.UNet2DConditionModel(
        sample_size=4,
        block_out_channels=(4, 8),
        norm_num_groups=2,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        cross_attention_dim=8,
        attention_head_dim=2,
        layers_per_block=1,
    )
    noise, context = torch.randn(2, 4, 4, 4), torch.randn(2, 3, 8)
    output = unet(noise, torch.tensor([10, 500]), encoder_hidden_states=context).sample
    output.square().mean().backward()
    assert output.shape == noise.shape


@torch.no_grad()
def test_autoencoder():
    model = diffusers.AutoencoderKL(
        block_out_channels=(4, 4),
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
        norm_num_groups=2,
        latent_channels=2,
    ).eval()
    image = torch.rand(2, 3, 8, 8) * 2 - 1
    latent = model.encode(image).latent_dist.mode()
    assert model.decode(latent).sample.shape == model(image).sample.shape == image.shape


def test_diffusion_transformer():
    model = diffusers.DiTTransformer2DModel(
        num_attention_heads=2,
        attention_head_dim=4,
        num_layers=1,
        sample_size=4,
        num_embeds_ada_norm=8,
    ).eval()
    noise = torch.randn(2, 4, 4, 4)
    output = model(noise, timestep=torch.tensor([3, 700]), class_labels=torch.tensor([1, 5]))
    assert output.sample.shape == noise.shape


def test_layers():
    x, condition = torch.randn(2, 5, 8), torch.randn(2, 6)
    assert normalization.RMSNorm(8, 1e-6)(x).shape == x.shape
    assert normalization.FP32LayerNorm(8)(x).shape == x.shape
    assert normalization.AdaLayerNormContinuous(8, 6)(x, condition).shape == x.shape
    assert attention.FeedForward(8, activation_fn="swiglu")(x).shape == x.shape
    assert embeddings.GaussianFourierProjection(4)(torch.tensor([0.5, 20.0])).shape == (2, 8)
    assert embeddings.SinusoidalPositionalEmbedding(8)(x).shape == x.shape
